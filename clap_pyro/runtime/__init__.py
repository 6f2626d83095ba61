"""Using a model: its configuration, its run folder, loading and predicting."""
