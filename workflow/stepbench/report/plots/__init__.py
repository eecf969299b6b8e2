"""Draws the pictures that need matplotlib."""
