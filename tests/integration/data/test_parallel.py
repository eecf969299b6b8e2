import subprocess
import sys

from sweeps import wait_until_no_process_is_left

KILLED_AT_ONCE = """
import os, signal
from stepbench.data.parallel import ordered_map

def items():
    yield 1
    os.kill(os.getpid(), signal.SIGKILL)

list(ordered_map(abs, items(), 2))
"""


def test_a_worker_that_was_still_starting_ends_with_its_parent():
    assert subprocess.call([sys.executable, "-c", KILLED_AT_ONCE], stderr=subprocess.DEVNULL) == -9
    wait_until_no_process_is_left(20)
