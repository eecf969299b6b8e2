"""Connects a sweep to Snakemake, and tells it which outputs are due."""
