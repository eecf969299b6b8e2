import math
import statistics
from collections.abc import Callable
from unittest.mock import patch

import msgspec
import torch
import torch.distributed as dist

from stepbench import switches
from stepbench.settings.training import device_spec
from stepbench.switches.precision import half_type
from stepbench.switches.trace import Evidence, OperatorTrace, verdict
from stepbench.training.engine import Engine, StepOutput
from stepbench.training.trainer import seed_all
from stepbench.worker.context import Context
from stepbench.worker.protocol import SAYS_NOTHING, WorkerReport
from stepbench.worker.recorder import StepRecorder, Steps
from stepbench.workloads.tp_overlap import numerics, schedules, settings
from stepbench.workloads.tp_overlap.transports import Collectives, PeerCopies, Wait

OPERAND_DEVIATION = 0.023
MOST_STEPS_OF_A_PART = 50


class Task(Engine):
    """Times a GEMM and its collective. It does not train, so it is its own engine. A sample is a sequence."""

    Settings = settings.Settings

    def __init__(self, given: settings.Settings, context: Context) -> None:
        self.settings, self.device = given, context.device
        self.setup = device_spec(given).setup()
        switches.configure_torch(self.setup, self.device)
        transport = PeerCopies if given.transport == "peer_copy" else Collectives
        self.problem = schedules.pose(
            given, transport(self.device, half_type(given.precision) or torch.float32)
        )
        seed_all(given.seed, context.rank)
        self.draw_operands()
        self.run = schedules.SCHEDULES[given.schedule][given.collective](self.problem)
        if given.gemm_tuning and torch.cuda.tunable.tuning_is_enabled():
            # The schedule is measured against the whole GEMM, which would flatter it if left untuned.
            whole_gemm, _ = schedules.halves(self.problem)
            whole_gemm()
        assert given.batch and given.ffn
        self._flops = (
            2 * given.tokens * given.hidden * given.ffn / (1 if given.is_bulk else context.world_size)
        )
        self._step = StepOutput({"samples": given.batch / context.world_size, "flops": self._flops})

    def draw_operands(self) -> None:
        """Draws new operands, and fills the results with NaN so that none is left from an earlier step."""
        p = self.problem
        for operand in (p.x, p.weight, p.sent):
            if operand is not None:
                operand.normal_(std=OPERAND_DEVIATION)
        for result in (p.out, p.received):
            if result is not None:
                result.fill_(math.nan)

    def step(self) -> StepOutput:
        self.run()
        return self._step

    def close_window(self, report: WorkerReport) -> None:
        report.has_loader = True
        # The last timed step, then one on new operands: with unchanging ones, a race reads the right values.
        timed = numerics.check(self.problem)
        self.draw_operands()
        self.run()
        fresh = numerics.check(self.problem)
        self._parity = timed if timed.state == "fail" else fresh

    def observed_step(self) -> Steps:
        self.run()
        yield from ()

    def add_evidence(self, trace: OperatorTrace, report: WorkerReport) -> None:
        steps = zip(report.timed, report.disturbed_steps(), strict=True)
        step_ms = statistics.fmean(step.ms for step, is_disturbed in steps if not is_disturbed)
        report.further |= {"parity": msgspec.to_builtins(self._parity), "metrics": self._metrics(step_ms)}
        report.evidence |= self._evidence(trace)
        if self.device.type == "cpu":
            report.warnings.append(f"on CPUs this proves the schedule right, and {SAYS_NOTHING}")

    def _step_ms(self, steps: int) -> float:
        recorder = StepRecorder(self.device)
        self.drive(recorder.time(self.settings.warmup_steps), recorder)
        self.drive(recorder.time(steps), recorder)
        return statistics.fmean(step.ms for step in recorder.read(-steps))

    def _metrics(self, overlapped_ms: float) -> dict[str, float]:
        """Times the parts alone, each on the slowest rank, over at most as many steps as the run."""
        gemm, start = schedules.halves(self.problem)
        own, times, steps = self.run, [], min(self.settings.steps, MOST_STEPS_OF_A_PART)
        for self.run in (gemm, lambda: start()(), schedules.serial(self.problem)):  # noqa: B020
            times.append(self._step_ms(steps))
        self.run = own
        slowest = torch.tensor([*times, overlapped_ms], device=self.device)
        dist.all_reduce(slowest, dist.ReduceOp.MAX)
        gemm_ms, comm_ms, serial_ms, overlapped_ms = slowest.tolist()

        ranks = self.setup.ranks
        # As nccl-tests counts it: the bytes that one rank must receive.
        bus_bytes = (
            self.settings.tokens * self.settings.hidden * self.problem.x.itemsize * (ranks - 1) / ranks
        )
        return {
            "gemm_ms": gemm_ms,
            "comm_ms": comm_ms,
            "serial_ms": serial_ms,
            "overlapped_ms": overlapped_ms,
            "overlap_speedup": serial_ms / overlapped_ms,
            "overlap_ceiling": (gemm_ms + comm_ms) / max(gemm_ms, comm_ms),
            "comm_hidden_share": (serial_ms - overlapped_ms) / comm_ms,
            "tflops_per_rank": self._flops / overlapped_ms / 1e9,
            "bus_gb_per_s": bus_bytes / comm_ms / 1e6,
        }

    def _evidence(self, trace: OperatorTrace) -> dict[str, Evidence]:
        beside = self._transfers_beside_each_gemm()
        overlaps = not self.settings.schedule.endswith("serial")
        collectives = trace.count(r"c10d::(_?allgather|_?reduce_scatter|send|recv)")
        found = {
            "schedule": verdict(
                any(beside) == overlaps,
                f"{sum(map(bool, beside))} of {len(beside)} GEMMs began beside a transfer",
            ),
            "transport": verdict(
                bool(collectives) == (self.settings.transport == "collective"),
                f"{collectives} transfers through {dist.get_backend()}"
                if collectives
                else "copies between peers only",
            ),
        }
        if (
            self.settings.schedule != "pipelined"
            and self.settings.chunks != self.Settings.model_fields["chunks"].default
        ):
            found["chunks"] = verdict(None, "only `pipelined` has chunks")
        return found

    def _transfers_beside_each_gemm(self) -> list[int]:
        """Runs a step, and counts at each GEMM's launch the transfers that are started and not awaited."""
        p, pending, beside = self.problem, list[Wait](), list[int]()
        link, gemm = p.link, p.gemm

        def counted(start: Callable[..., Wait]) -> Callable[..., Wait]:
            def started(*arguments: object) -> Wait:
                pending.append(wait := start(*arguments))
                return lambda: (wait(), pending.pop())

            return started

        def watched(*operands: torch.Tensor) -> None:
            beside.append(len(pending))
            gemm(*operands)

        transfers = {name: counted(getattr(link, name)) for name in ("all_gather", "reduce_scatter", "shift")}
        with patch.object(p, "gemm", watched), patch.dict(vars(link), transfers):
            self.run()
        return beside
