"""scikit-learn, and any estimator that follows its conventions."""
