"""Comparing a model with and without TTA."""
