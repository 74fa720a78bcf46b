"""Where honest predictions come from, and the search for strengths."""
