"""A PyTorch program as it is. stepbench attaches to it, times its optimiser's steps, and ends it."""
