"""Turns a config into a plan: its points, their comparisons, and the ids of their runs."""
