"""What an `atexit` handler is told must agree with the status that the process then has."""

import subprocess
import sys

import pytest

WATCHED = """\
import atexit, sys
from stepbench.worker.attach.exit_status import ExitStatus
status = ExitStatus()
atexit.register(lambda: print(status.error is not None))
"""


@pytest.mark.parametrize(
    ("ending", "status"),
    [
        ("raise SystemExit(1)", 1),
        ("raise SystemExit(0)", 0),
        ("raise SystemExit('')", 1),
        ("from sys import exit; exit(3)", 3),
        ("class Stop(SystemExit): pass\nraise Stop(2)", 2),
        ("try: sys.exit(1)\nexcept SystemExit as error: assert error.code == 1", 0),
        ("try: sys.exit(1)\nfinally: raise SystemExit", 0),
    ],
)
def test_an_exit_is_an_error_just_where_its_status_is_not_zero(ending, status):
    done = subprocess.run([sys.executable, "-c", WATCHED + ending], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (status, f"{status != 0}\n")
