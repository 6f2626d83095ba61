"""Seeded generators of the built-in data sets, with their true factors."""
