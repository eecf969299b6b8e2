"""What runs inside a user's Python program, which finds this folder first on PYTHONPATH.

That program has its own interpreter and packages, so these modules use only the standard library.
"""
