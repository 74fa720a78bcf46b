"""What each column is: kinds, one-hot groups and statistics."""
