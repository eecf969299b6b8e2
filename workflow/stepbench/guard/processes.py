"""Starts a process under the guard.

The supervisor is the guarded process's parent, since a kernel with Yama lets only an ancestor read a
process's memory. If the supervisor dies, the kernel fails every call that it would have held.
"""

import ctypes
import os
import pickle
import resource
import select
import signal
import socket
import sys
import threading
from collections.abc import Callable
from typing import NoReturn, TypeVar

from stepbench.guard.calls import PIDFD_OPEN
from stepbench.guard.lifetime import die_with_parent
from stepbench.guard.policy import Policy
from stepbench.guard.seccomp import Listener, install_filter, libc, syscall
from stepbench.guard.supervisor import Supervisor

_ADOPT_ORPHANS = 36
"""PR_SET_CHILD_SUBREAPER."""
T = TypeVar("T")
_supervisors: list[Supervisor] = []


class GuardError(OSError):
    """This machine does not let the guard work."""


def fork(policy: Policy | None) -> int:
    """As `os.fork`. With a policy, a thread of the parent guards the child while the parent lives."""
    if policy is None:
        return os.fork()
    ours, theirs = socket.socketpair()
    with ours, theirs:
        libc.prctl(_ADOPT_ORPHANS, ctypes.c_ulong(1))
        if not (child := os.fork()):
            try:
                listener = install_filter()
            except OSError as error:
                theirs.sendall(f"seccomp cannot hold its system calls: {error.strerror}".encode())
                os._exit(1)
            socket.send_fds(theirs, [b"."], [listener])
            os.close(listener)
            # The kernel would write a core dump into the working folder, past the guard.
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            return 0
        theirs.close()
        message, descriptors, _, _ = socket.recv_fds(ours, 1024, 1)
    if not descriptors:
        ending = os.waitid(os.P_PID, child, os.WEXITED | os.WNOWAIT)
        if ending and ending.si_code == os.CLD_KILLED and ending.si_status != signal.SIGSYS:
            return child  # It was killed from outside, as `wait` will say.
        os.waitpid(child, 0)
        raise GuardError(message.decode() or "the kernel killed the process that asked for seccomp")
    _supervisors.append(Supervisor(policy, Listener(descriptors[0])))
    threading.Thread(target=_supervisors[-1].serve, daemon=True).start()
    return child


def wait(child: int) -> tuple[int, resource.struct_rusage]:
    """Returns the child's exit status, or minus the signal that killed it, and what it has used."""
    # Waiting at once could take a stop that the supervisor's use of ptrace is waiting for.
    if _supervisors:
        select.select([syscall(PIDFD_OPEN, child, 0)], [], [])
    _, status, usage = os.wait4(child, 0)
    return os.waitstatus_to_exitcode(status), usage


def call(policy: Policy, function: Callable[[], T]) -> T:
    """Calls the function in a guarded copy of this process, and returns its result or raises its error."""
    for stream in (sys.stdout, sys.stderr):
        stream.flush()
    incoming, outgoing = os.pipe()
    caller = os.getpid()
    if not (supervisor := os.fork()):
        os.close(incoming)
        _supervise_a_call(policy, function, outgoing, caller)
    os.close(outgoing)
    try:
        with open(incoming, "rb") as pipe:
            has_failed, outcome = pickle.load(pipe)
    except EOFError:
        raise ChildProcessError("the process that ran your code ended without a word") from None
    finally:
        os.kill(supervisor, signal.SIGKILL)
        os.waitpid(supervisor, 0)
    if has_failed:
        raise outcome
    return outcome


def _supervise_a_call(policy: Policy, function: Callable[[], object], outgoing: int, caller: int) -> NoReturn:
    try:
        die_with_parent(caller)
        supervisor = os.getpid()
        try:
            if child := fork(policy):
                wait(child)
                os._exit(0)
            die_with_parent(supervisor)
            outcome = False, function()
        except Exception as error:
            outcome = True, error
        for stream in (sys.stdout, sys.stderr):
            stream.flush()
        with open(outgoing, "wb") as pipe:
            pickle.dump(outcome, pipe)
    finally:
        os._exit(0)
