"""What runs inside a user's Python program, which finds this folder first on PYTHONPATH.

That program has its own interpreter, from Python 3.9 on, and its own packages. So these modules use only the
standard library and torch.
"""
