"""What is fitted: making it, predicting with it, and storing it."""
