"""What a parity pass records inside a rank. `analysis.parity` compares it."""
