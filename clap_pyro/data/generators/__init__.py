"""Seeded generators of the paper's synthetic data sets, with their true factors."""
