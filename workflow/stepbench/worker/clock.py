"""Gives the worker clocks that a script cannot patch.

They are bound as the script's Python starts, before any of its code runs. A script that replaces
`time.perf_counter`, as a test library or an optimising agent may, then changes only its own figures.
"""

import time
from functools import partial

now = partial(time.clock_gettime, time.CLOCK_MONOTONIC)
"""Gives seconds from an arbitrary start, on the clock behind `time.monotonic`."""
wall_time = partial(time.clock_gettime, time.CLOCK_REALTIME)
