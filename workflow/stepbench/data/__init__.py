"""Turns raw files into features, and features into batches."""
