"""Runs a group of processes until all succeed, one fails, or time is up."""

import os
import queue
import signal
import subprocess
import threading
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from stepbench import lifetime
from stepbench.launch import memory

_WATCH_EVERY_S = 0.05


@dataclass(frozen=True)
class Launch:
    argv: list[str]
    env: dict[str, str]
    cwd: Path
    log: Path
    dumps_stack: bool = False
    """It writes its Python stack to the log on SIGUSR1."""


@dataclass(frozen=True)
class Ending:
    rank: int | None = None
    """The first that failed; after a time-out, the first that was still running."""
    code: int = 0
    """Its exit status, or minus the signal."""
    timed_out: bool = False
    kernel_oom: bool = False
    """The kernel killed a process for memory meanwhile."""
    cannot_start: str | None = None
    over_mb: float | None = None
    """The cap on its memory that it passed."""


def run_together(launches: dict[int, Launch], timeout_s: float, cap_mb: float | None = None) -> Ending:
    """`launches` are by rank. Output goes straight to the logs, and this process sleeps meanwhile."""
    oom_kills = _oom_kills()
    exits: queue.Queue[tuple[int, int]] = queue.Queue()
    with lifetime.reaper() as mark, ExitStack() as cleanup:
        running: dict[int, subprocess.Popen[bytes]] = {}
        for rank, launch in launches.items():
            with launch.log.open("wb") as log:
                try:
                    running[rank] = _start(launch, mark, log.fileno())
                except OSError as error:
                    return Ending(rank, 127, cannot_start=f"cannot start {launch.argv[0]}: {error.strerror}")
            cleanup.callback(_kill, running[rank])
            threading.Thread(target=_report_exit, args=(running[rank], rank, exits), daemon=True).start()

        deadline = time.monotonic() + timeout_s
        watches = {rank: memory.Watch(process.pid) for rank, process in running.items()}
        while running:
            try:
                rank, code = exits.get(
                    timeout=_WATCH_EVERY_S if cap_mb else max(0, deadline - time.monotonic())
                )
            except queue.Empty:
                if cap_mb and (over := [rank for rank in running if watches[rank].is_over(cap_mb)]):
                    return Ending(over[0], over_mb=cap_mb)
                if time.monotonic() < deadline:
                    continue
                _ask_for_stacks([process for rank, process in running.items() if launches[rank].dumps_stack])
                return Ending(min(running), timed_out=True)
            if code:
                return Ending(rank, code, kernel_oom=_oom_kills() > oom_kills)
            del running[rank]
    return Ending()


def _start(launch: Launch, mark: str, log: int) -> subprocess.Popen[bytes]:
    # In a session of its own it misses the terminal's Ctrl-C, which could otherwise be recorded as a crash.
    return subprocess.Popen(
        launch.argv,
        cwd=launch.cwd,
        env=launch.env | {lifetime.MARK: mark},
        stdin=subprocess.DEVNULL,
        stdout=log,
        stderr=log,
        start_new_session=True,
    )


def _report_exit(process: subprocess.Popen[bytes], rank: int, exits: queue.Queue[tuple[int, int]]) -> None:
    exits.put((rank, process.wait()))


def _kill(process: subprocess.Popen[bytes]) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def _ask_for_stacks(processes: list[subprocess.Popen[bytes]]) -> None:
    for process in processes:
        process.send_signal(signal.SIGUSR1)
    if processes:
        time.sleep(0.5)


def _oom_kills() -> int:
    with suppress(OSError):
        return int(
            dict(line.split() for line in Path("/proc/vmstat").read_text().splitlines()).get("oom_kill", 0)
        )
    return 0
