"""How well a model predicts, edits and knows its own uncertainty, and the verdict on it."""
