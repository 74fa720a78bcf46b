"""One flat tree form, and one reader for each library."""
