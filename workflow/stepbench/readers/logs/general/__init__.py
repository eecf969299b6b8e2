"""Reads any trainer's log that has a step counter and a time, whether as text, as a table or as events.

`console`, `tables` and `tensorboard` turn a file into entries. `reading` finds which fields count steps and
which give times, follows each such pair as a `Series`, and gives a rate if they agree.
"""
