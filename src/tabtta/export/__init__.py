"""A wrapper as an ordinary model of its own library."""
