"""The noise laws, and the table of draws."""
