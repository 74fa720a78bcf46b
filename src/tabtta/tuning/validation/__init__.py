"""Predictions of labelled rows by models that did not train on them."""
