"""`python -m stepbench.guard` starts one program under the guard, and supervises it.

Its standard input holds the program and the policy, as JSON. It prints the program's process id, or minus the
number of the error that kept it from starting. Later it prints the exit status. The program's own output goes
to this process's standard error.
"""

import json
import os
import signal
import sys
from typing import Any, NoReturn

from stepbench.guard import processes
from stepbench.guard.policy import Policy


def _become(program: dict[str, Any], errors: int) -> NoReturn:
    try:
        os.setsid()
        os.chdir(program["cwd"])
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(ignored_by_python, signal.SIG_DFL)
        os.execvpe(program["argv"][0], program["argv"], program["env"])
    except OSError as error:
        os.write(errors, f"-{error.errno}".encode())
    finally:
        os._exit(127)


def main() -> None:
    # An interrupt must end this process and its child by the signal, so that it is not taken for a crash.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    program = json.load(sys.stdin)
    incoming, errors = os.pipe()
    if not (child := processes.fork(Policy(**program["policy"]))):
        _become(program, errors)
    os.close(errors)
    print(os.read(incoming, 16).decode() or child, flush=True)
    print(processes.wait(child)[0], flush=True)
    os._exit(0)


if __name__ == "__main__":
    main()
