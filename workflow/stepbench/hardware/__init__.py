"""Finds and describes devices, without importing torch."""
