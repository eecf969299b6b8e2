"""What runs inside the measured process, whether that is our trainer or a user's script.

A script has its own interpreter, from Python 3.9 on, and its own packages. So this package, and all that it
imports, uses only the standard library and torch.
"""
