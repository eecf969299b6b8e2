"""A stand-in for a GPU, whose work ends later than it is launched.

A script calls `install`, keeps its tensors on the host, and launches so many seconds of work. The worker then
takes its branches for a GPU, as it does for an optimiser on the host that serves a model on one.
"""

import time
import warnings
from types import SimpleNamespace

import torch

NAME = "Lagging GPU"
_QUEUE_S = 1
"""A launch waits while the device is further behind, as with a real queue of kernels."""


class RealClock:
    @property
    def now(self):
        return time.perf_counter()

    @now.setter
    def now(self, later):
        while (left := later - self.now) > 0:
            time.sleep(left)


class LaggingGpu:
    """Has functions of `torch.cuda`. `clock.now` is the host's time, and setting it waits until then."""

    def __init__(self, clock):
        self.clock, self.idle_from, self.waits = clock, clock.now, 0
        self.allocated, self._warns = 2**30, False
        self._other_stream_ends = self.idle_from

    def launch(self, seconds):
        self.clock.now = max(self.clock.now, self.idle_from - _QUEUE_S)
        self.idle_from = max(self.idle_from, self.clock.now) + seconds

    def launch_on_another_stream(self, seconds):
        """No event waits for that stream, and `synchronize` does."""
        self._other_stream_ends = max(self._other_stream_ends, self.clock.now) + seconds

    def read_back(self, runtime="CUDA"):
        """Does what `Tensor.item` does."""
        if self._warns:
            warnings.warn(f"called a synchronizing {runtime} operation (Triggered internally)", stacklevel=2)
        self.synchronize()

    def synchronize(self, device=None):
        self.clock.now = max(self.clock.now, self.idle_from, self._other_stream_ends)
        self.waits += 1

    def Event(self, enable_timing):
        def elapsed_time(other):
            assert other.at <= self.clock.now, "the device has not reached this event"
            return 1000 * (other.at - event.at)

        event = SimpleNamespace(elapsed_time=elapsed_time)
        event.record = lambda stream: setattr(event, "at", max(self.idle_from, self.clock.now))
        return event

    def install(self, put=setattr):
        """`put` may be a test's `monkeypatch.setattr`. Torch's own `synchronize` stays, and comes here."""
        card = SimpleNamespace(name=NAME, total_memory=16 * 2**30, major=9, minor=0)
        functions = {
            **dict.fromkeys(("_lazy_init", "current_stream", "empty_cache"), lambda *_: None),
            **dict.fromkeys(("current_device", "_exchange_device", "_maybe_exchange_device"), lambda *_: 0),
            **dict.fromkeys(("memory_allocated", "max_memory_allocated"), lambda *_: self.allocated),
            **dict.fromkeys(("memory_reserved", "max_memory_reserved"), lambda *_: self.allocated),
            "mem_get_info": lambda *_: (card.total_memory - self.allocated, card.total_memory),
            "is_initialized": lambda: True,
            "is_current_stream_capturing": lambda: False,
            "get_device_properties": lambda *_: card,
            "get_rng_state": lambda *_: torch.zeros(16, dtype=torch.uint8),
            "manual_seed_all": lambda seed: None,
            "set_sync_debug_mode": lambda mode: setattr(self, "_warns", mode == "warn"),
            "Event": self.Event,
        }
        for name, function in functions.items():
            put(torch.cuda, name, function)
        put(torch._C, "_cuda_synchronize", self.synchronize)
        return self


def install():
    return LaggingGpu(RealClock()).install()
