"""A baked forest as stock scikit-learn objects."""
