"""Tracks the files and variables that a run depended on, so that a change to one makes a new run."""
