"""A table of concepts as a CSV file of tracks, which people and other tools can edit."""

from clap_pyro.tracks.reading import read_tracks
from clap_pyro.tracks.writing import write_tracks

__all__ = ["read_tracks", "write_tracks"]
