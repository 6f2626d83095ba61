"""What a thing's whole path shows: its events, the stretches between them, and its circles."""
