"""The bridge to Snakemake: which outputs are due."""
