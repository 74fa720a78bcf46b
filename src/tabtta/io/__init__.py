"""Reading and writing the files that the commands take: tables and fitted models."""
