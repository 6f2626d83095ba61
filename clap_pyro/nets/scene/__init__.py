"""General networks for things that travel, turn, stretch or dim before a steady background."""
