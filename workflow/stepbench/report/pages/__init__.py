"""Writes the HTML pages."""
