"""Jobs that join reading, training and a page."""
