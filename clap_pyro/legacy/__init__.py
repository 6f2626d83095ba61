"""Parts that only runs from earlier releases need. They are frozen, and found by name alone."""
