"""Reports as tables and pages, for whichever front end shows them."""
