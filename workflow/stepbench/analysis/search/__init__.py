"""Finds the fastest set-up of a `search`. `policy` decides, on a `history` that knows no store."""
