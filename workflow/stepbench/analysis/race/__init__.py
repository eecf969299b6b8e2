"""Finds when each run of a race reached its target, and compares those times."""
