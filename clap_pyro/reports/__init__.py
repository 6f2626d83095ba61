"""Pages, pictures, charts and saved results."""
