"""What a Pipeline's steps do to each column."""
