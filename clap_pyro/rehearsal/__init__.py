"""Finding what moves in frames that have nothing to track, with a small model of their digests."""
