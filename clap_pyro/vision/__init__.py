"""What measures pixels without learning: the background, the things, and their poses."""
