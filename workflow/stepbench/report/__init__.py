"""Writes what people read: tables, plots and the HTML page."""
