"""One adapter for each library of tree models."""
