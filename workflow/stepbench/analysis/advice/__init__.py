"""Finds what bounds a step's speed, and what to try next."""
