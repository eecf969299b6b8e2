"""What measures a training process from within. Our own ranks and a user's script share it.

A script knows it as `stepbench_inside`, so its modules import each other by relative names.
"""
