"""A program's own record of its steps: when each ended, and how many samples this rank has trained on."""

import os
import time
from pathlib import Path


def tick(samples):
    with Path(f"clock-{os.environ.get('RANK', 0)}.txt").open("a") as file:
        print(time.perf_counter(), samples, file=file)
