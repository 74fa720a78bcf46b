"""Symmetric trees that split on statistics of categories, each tree with draws of its own."""
