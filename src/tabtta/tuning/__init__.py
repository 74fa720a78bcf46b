"""Where validation predictions come from, and the search for strengths."""
