"""One flat form for every library's trees."""
