"""The parity pass: a point's own steps, from weights that every point shares, and a sketch of each."""
