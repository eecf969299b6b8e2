"""Samples the main thread's stack by the wall clock.

A signal charges the time to the right line even while that waits in compiled code. A thread that sampled
would see only the moments at which the interpreter's lock is free.
"""

from __future__ import annotations

import ctypes
import json
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch

from stepbench.errors import Unsupported
from stepbench.switches.base import Run
from stepbench.worker import clock
from stepbench.worker.diagnosis.protocol import HELPERS, SAMPLES_SUFFIX, Line, Sample
from stepbench.worker.diagnosis.stacks import Stack
from stepbench.worker.protocol import rank_file

_PERIOD_NS = 9_700_000
"""It is no round number, so that it does not keep step with a script's own sleeps."""
_THREADS_PERIOD_MS = 37
_SIGNAL = signal.SIGRTMIN + 5
"""Scripts have their own uses for SIGALRM."""
_TO_ONE_THREAD = 4
"""SIGEV_THREAD_ID."""


class _SignalEvent(ctypes.Structure):
    _fields_ = (
        ("value", ctypes.c_void_p),
        ("signal", ctypes.c_int),
        ("notify", ctypes.c_int),
        ("thread", ctypes.c_int),
        ("padding", ctypes.c_int * 11),
    )


def sample_a_rank(folder: str, rank: int, step: Callable[[], int]) -> None:
    """Samples until the process ends. `step` gives the index of the step under way."""

    def sample_of(stack: Stack, ms: float) -> Sample | None:
        if stack.has("stepbench.worker.tasks:"):  # This is our own work, between two steps.
            return None
        if (phase := stack.phase()) != "forward":
            return Sample(step(), ms, phase, stack.lines())
        return Sample(step(), ms, phase, stack.lines(), stack.layer(), stack.is_between_graphs)

    _start(rank_file(folder, rank, SAMPLES_SUFFIX), sample_of)
    threading.Thread(target=_sample_awaited_threads, args=[_helpers_file(folder)], daemon=True).start()


def sample_loaders_workers(folder: str) -> None:
    """Makes every worker that a DataLoader starts from now on sample its batches, and its own start."""
    workers: Any = torch.utils.data._utils.worker
    loop: Run = workers._worker_loop

    def sample_of(stack: Stack, ms: float) -> Sample | None:
        lines = stack.lines()
        if stack.has("torch.utils.data._utils.fetch:fetch"):
            return Sample(0, ms, "data", lines)
        return Sample(0, ms, "chore", lines) if lines else None

    def sampled_loop(*args: Any) -> None:
        _start(_helpers_file(folder), sample_of)
        loop(*args)

    # A worker that is spawned gets this function by its name.
    sampled_loop.__module__, sampled_loop.__qualname__ = loop.__module__, loop.__qualname__
    workers._worker_loop = sampled_loop


def _start(path: str, sample_of: Callable[[Stack, float], Sample | None]) -> None:
    if threading.current_thread() is not threading.main_thread():
        raise Unsupported("it trains in another thread than Python's main one, which alone can be sampled")
    write, last = _writer(path), clock.now()

    def note(number: int, frame: FrameType | None) -> None:
        nonlocal last
        before, last = last, clock.now()
        if frame and (sample := sample_of(Stack(frame), 1000 * (last - before))):
            write(sample)

    signal.signal(_SIGNAL, note)
    signal.siginterrupt(_SIGNAL, False)
    timer = _start_the_timer()
    # Python gives up its handlers as it exits, and the signal would then kill it.
    threading._register_atexit(ctypes.CDLL("librt.so.1").timer_delete, timer)  # type: ignore[attr-defined]


def _start_the_timer() -> ctypes.c_void_p:
    """Python's own timers signal the whole process, and so would interrupt the threads of libraries."""
    library, timer = ctypes.CDLL("librt.so.1", use_errno=True), ctypes.c_void_p()
    event = _SignalEvent(None, _SIGNAL, _TO_ONE_THREAD, threading.get_native_id())
    period = (ctypes.c_long * 4)(0, _PERIOD_NS, 0, _PERIOD_NS)
    if library.timer_create(time.CLOCK_MONOTONIC, ctypes.byref(event), ctypes.byref(timer)):
        raise Unsupported(f"no timer can be made for sampling: {os.strerror(ctypes.get_errno())}")
    library.timer_settime(timer, 0, period, None)
    return timer


def _sample_awaited_threads(path: str) -> None:
    """Samples what other threads do while the main one waits. Its own handler runs only after the wait."""
    write, main = _writer(path), threading.main_thread().ident
    while True:
        time.sleep(_THREADS_PERIOD_MS / 1000)
        for lines in _awaited_lines(main):
            write(Sample(0, _THREADS_PERIOD_MS, "waiting", lines))


def _awaited_lines(main: int | None) -> list[list[Line]]:
    frames = sys._current_frames()
    del frames[threading.get_ident()]  # A cycle through this frame would keep the others' tensors alive.
    if not (main in frames and Stack(frames[main]).is_waiting):
        return []
    busy = (stack.lines() for stack in map(Stack, frames.values()) if not stack.is_waiting)
    return [lines for lines in busy if lines]


def _helpers_file(folder: str) -> str:
    return rank_file(folder, HELPERS, f"{os.getpid()}.{SAMPLES_SUFFIX}")


def _writer(path: str) -> Callable[[Sample], object]:
    """Nothing is buffered, since the process is killed at its end."""
    file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o644)
    return lambda sample: os.write(file, f"{json.dumps(vars(sample))}\n".encode())
