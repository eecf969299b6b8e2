"""Defines the tables: what their columns mean, and what fills them."""
