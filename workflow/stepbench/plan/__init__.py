"""Config -> points -> comparisons -> ids."""
