"""Starts the processes of one run on this machine, gives them their turns, and ends them."""
