"""Checks whether two points computed the same steps, from the probes that their parity passes left."""
