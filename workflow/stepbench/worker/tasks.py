"""What a pass does with a script. Each is a generator, and `yield` lets the script take one step."""

from __future__ import annotations

import gc
import platform
from collections.abc import Iterator
from typing import Any

import torch
from torch import nn

from stepbench.worker import flops, marking, memory, tf32
from stepbench.worker.attach.imports import Run
from stepbench.worker.attach.probe import Probe
from stepbench.worker.attach.watcher import Watcher
from stepbench.worker.channel import LauncherChannel
from stepbench.worker.compiling import compile_seconds
from stepbench.worker.guard_client import Delay
from stepbench.worker.leaks import LeakWatch
from stepbench.worker.operators import observing, traits
from stepbench.worker.protocol import COLD_TRIALS, SETTLING_STEPS, OperatorTrace, WorkerRequest, stretches

_CACHE_BYTES = 2**26
_COUNTED_STEPS = 4
Steps = Iterator[None]


class Tasks:
    def __init__(self, orders: WorkerRequest, watcher: Watcher, line: LauncherChannel) -> None:
        self._orders, self._watcher, self._line = orders, watcher, line
        self._tally, self._account = watcher.tally, line.account
        self._delay = Delay()

    def timing(self) -> Steps:
        orders, account = self._orders, self._account
        yield from self._warm_up(orders.warmup_steps)
        leaks = LeakWatch(self._tally.device)
        account.turns = stretches(orders.steps, orders.turns)
        if orders.turns:
            self._line.wait_for_turn()
        for count in account.turns or [orders.steps]:
            yield from self._take(count)
            account.disturbed += [self._line.wait_for_turn()] if orders.turns else []
        leaks.close(orders.steps)
        self._sum_up()
        account.warnings += self._delay.warnings(
            sum(step.ms for step in account.steps[account.warmup :]) / 1000
        )

        with observing(seen := OperatorTrace()):
            yield
        seen.tf32 = tf32.is_on(torch) if self._tally.device.type == "cuda" else None
        account.seen, account.traits = seen, traits()
        self._line.deliver()
        varies = leaks.on_any_rank(len({tuple(step.shape) for step in account.steps[account.warmup :]}) > 1)
        yield from self._count_flops(_COUNTED_STEPS if varies else 1)
        if not varies:  # kernels that are cached for each new length would look like a leak
            cap_mb = orders.memory_limit_mb if self._tally.device.type == "cpu" else None
            account.growth = yield from leaks.confirm(len(self._tally.taken), cap_mb)

    def pilot(self) -> Steps:
        """It takes no more steps than a run, since the script may have no more."""
        orders, account = self._orders, self._account
        yield from self._warm_up(orders.warmup_steps)
        self._line.wait_for_turn()
        yield from self._take(count := (orders.steps + 2) // 3)
        self._line.wait_for_turn()
        account.host_mb, account.device_share = memory.footprint(self._tally.device)
        self._sum_up()
        others = torch.empty(_CACHE_BYTES, dtype=torch.uint8, device="cpu")
        for _ in range(min(COLD_TRIALS, (orders.steps - count) // 2) * (self._tally.device.type == "cpu")):
            others.add_(1)
            self._line.wait_for_turn()
            yield from self._take(2)
            first, second = self._tally.read(-2)
            account.cold_ms += [first.ms - second.ms] * (first.spare_calls == second.spare_calls)

    def profile(self) -> Steps:
        """The step before the first recorded one, if it is not the very first, lets the profiler warm up."""
        orders = self._orders
        lead = int(orders.warmup_steps > 1)
        yield from self._warm_up(orders.warmup_steps - lead)
        self._account.warmup += lead
        if orders.profiler == "torch":
            yield from self._under_torchs_profiler(lead)
        else:
            yield from self._take(lead)
            with marking.for_a_tool(torch, self._tally.device):
                yield from self._take(orders.steps)
        self._sum_up()

    def parity(self) -> Steps:
        probe = Probe(self._watcher, self._line, is_twin=self._orders.task == "twin")
        self._watcher.on_error = self._watcher.on_error or self._line.fail_with
        for number in range(1, self._orders.steps + 2):
            if number == 2 and self._orders.task != "twin":
                with observing(seen := OperatorTrace()):
                    yield
                probe.note_arithmetic(seen)
            else:
                yield
            if self._tally.taken[-1].skipped:
                if number <= 2:
                    self._line.fail("unsupported", "its gradients overflow in the first steps")
                return
            probe.end_step()
            if number >= 2:
                self._sum_up()

    twin = parity

    def _warm_up(self, count: int) -> Steps:
        yield from (None for _ in range(count))
        while self._tally.taken[-1].skipped and len(self._tally.taken) < count + SETTLING_STEPS:
            yield
        self._account.warmup = len(self._tally.taken)
        # A full collection over torch's own objects takes a tenth of a second, and would land in some step.
        gc.freeze()

    def _take(self, count: int) -> Steps:
        self._tally.restart()
        self._delay.start()
        for _ in range(count):
            yield
        self._tally.now()
        self._delay.stop()

    def _under_torchs_profiler(self, lead: int) -> Steps:
        if not torch.profiler.kineto_available():
            self._line.fail(
                "unsupported", f"torch {torch.__version__} was built without its profiler, Kineto"
            )
        kinds, device = torch.profiler.ProfilerActivity, self._tally.device
        with torch.profiler.profile(
            activities=[kinds.CPU, *([] if device.type == "cpu" else [getattr(kinds, device.type.upper())])],
            schedule=torch.profiler.schedule(wait=0, warmup=lead, active=self._orders.steps, repeat=1),
            record_shapes=True,
            on_trace_ready=lambda done: done.export_chrome_trace(self._line.path("trace.json.gz")),
        ) as recorder:
            for count in (lead, self._orders.steps):
                self._tally.restart()
                for number in range(1, count + 1):
                    yield
                    # The device runs behind the host, and its kernels must fall inside the edges.
                    if number == count:
                        self._tally.now()
                    recorder.step()

    def _count_flops(self, steps: int) -> Steps:
        """Only the forward pass is counted, so that recomputation adds nothing."""
        account, total = self._account, [0.0]

        def counted(model: object, run: Run) -> Run:
            if not isinstance(model, nn.Module):
                return run

            def count(*args: Any, **kwargs: Any) -> Any:
                trains = torch.is_grad_enabled() and any(each.requires_grad for each in model.parameters())
                with flops.counting(model) as counter:
                    output = run(*args, **kwargs)
                if trains or not self._watcher.trains(model):
                    total[0] += counter.get_total_flops() * (flops.BACKWARD_TOO if trains else 1)
                if trains and not all(each.requires_grad for each in model.parameters()):
                    account.warnings.append("FLOPs are counted as if frozen layers trained too")
                return output

            return count

        def give_up(error: Exception) -> None:
            account.warnings.append(f"FLOPs cannot be counted ({error!r:.200})")
            self._line.end()

        self._watcher.wrappers.append(counted)
        on_error, self._watcher.on_error = self._watcher.on_error, give_up
        with flops.uncompiled():
            yield from (None for _ in range(steps))
        self._watcher.wrappers.remove(counted)
        self._watcher.on_error = on_error
        account.flops_per_step = total[0] / steps or None
        account.samples_with_flops = sum(each.step.samples for each in self._tally.taken[-steps:]) / steps
        account.warnings += [f"FLOPs vary by batch, and are estimated from {steps} steps"] * (steps > 1)
        self._line.deliver()

    def _sum_up(self) -> None:
        account, device = self._account, self._tally.device
        account.steps, account.is_whole = self._tally.read(), True
        account.peak_memory_mb, account.compile_s = memory.peak_mb(device), compile_seconds()
        groups = (group for each in self._watcher.optimizers for group in each.param_groups)
        account.params = sum(
            {
                id(each): each.numel() for group in groups for each in group["params"] if each.requires_grad
            }.values()
        )
        account.device = (
            "cpu" if device.type == "cpu" else getattr(torch, device.type).get_device_name(device)
        )
        account.libraries = {"python": platform.python_version(), "torch": str(torch.__version__)}
        if device.type == "cuda":
            used = sum(bool(torch.cuda.max_memory_allocated(n)) for n in range(torch.cuda.device_count()))
            account.gpus = max(1, used) if account.ranks == 1 else 1
            account.libraries["rocm" if torch.version.hip else "cuda"] = str(
                torch.version.hip or torch.version.cuda
            )
        self._line.deliver()
