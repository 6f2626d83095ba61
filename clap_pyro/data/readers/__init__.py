"""Readers for users' own files: arrays, pictures, videos, folders, and tables of inputs."""
