"""A script's own training loop, as the worker's tasks see it."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Generator, Iterable
from typing import Any, NoReturn

import torch
from torch import Tensor, nn

from stepbench.switches.base import Run, Setup
from stepbench.switches.trace import OperatorTrace
from stepbench.worker import flops, memory, ranks
from stepbench.worker.attach import look_ahead
from stepbench.worker.attach.anchored_probe import AnchoredProbe
from stepbench.worker.attach.probe import ScriptProbe
from stepbench.worker.attach.trail import ScriptTrail
from stepbench.worker.attach.watcher import Watcher
from stepbench.worker.channel import LauncherChannel
from stepbench.worker.diagnosis.script_memory import follow_until_full
from stepbench.worker.diagnosis.trials import ScriptTrials
from stepbench.worker.loop import TrainingLoop
from stepbench.worker.parity.recorder import AnchoredRecorder, ParityRecorder
from stepbench.worker.protocol import DONE, FAILED, SURVEYS, Footprint, WorkerReport
from stepbench.worker.recorder import Steps, gpu_id


class ScriptLoop(TrainingLoop):
    is_endless = False

    def __init__(
        self,
        watcher: Watcher,
        channel: LauncherChannel,
        setup: Setup,
        stop_before_side_effects: Callable[[], None],
    ) -> None:
        self._stop_before_side_effects, self._stops_before_side_effects = stop_before_side_effects, False
        self.setup, self._watcher, self._channel = setup, watcher, channel
        self._recorder, self._report = watcher.recorder, channel.report

    def is_settled(self) -> bool:
        return not self._watcher.finder.last.skipped

    def stop_before_side_effects(self) -> None:
        if not self._stops_before_side_effects:
            self._stops_before_side_effects = True
            self._stop_before_side_effects()

    def look_ahead(self) -> Steps:
        def give_up(error: Exception) -> None:
            """The error may be fast-forward's doing, as where the script checks that its loss falls."""
            self.end_survey(stopped_by=f"it raised {type(error).__name__}")

        self._channel.deliver()
        self._watcher.on_error = self._watcher.on_crash = give_up
        yield from look_ahead.look_ahead(self._watcher, self._report, self._channel.request)
        self.end_survey()

    def end_survey(self, has_ended: bool = False, stopped_by: str = "") -> NoReturn:
        look_ahead.sum_up(self._watcher, self._report, has_ended, stopped_by)
        # One rank may be stopped alone, and the others would wait for it.
        self._channel.end(FAILED if stopped_by else DONE)

    def declared_steps(self) -> int | None:
        return look_ahead.length_of_its_bar(self._watcher)

    def trials(self) -> Steps:
        return ScriptTrials(self._watcher, self._channel).run()

    def follow_the_memory(self) -> Steps:
        return follow_until_full(self._watcher, self._channel)

    def close_window(self, report: WorkerReport) -> None:
        if self._channel.request.task in SURVEYS:
            report.footprint = Footprint(*memory.footprint(self._recorder.device), self.has_helpers())
        if not self._recorder.is_on_gpu:
            report.why_no_gpu = _why_no_gpu()
        elif self._recorder.device.type == "cuda" and report.ranks == 1:
            used = [n for n in range(torch.cuda.device_count()) if torch.cuda.max_memory_allocated(n)]
            if len(used) > 1:
                report.gpus = len(used)
                report.gpu_ids = list(filter(None, (gpu_id(torch.device("cuda", n)) for n in used)))

    def trained_parameters(self) -> Iterable[Tensor]:
        return self._watcher.trained_parameters().values()

    def optimizers(self) -> Iterable[torch.optim.Optimizer]:
        return self._watcher.optimizers

    def has_helpers(self) -> bool:
        """Says whether its loader has workers. Threads say nothing, since even a progress bar has one."""
        return bool(self._report.batches.loader_workers)

    def complete_trace(self, trace: OperatorTrace) -> None:
        trace.loader = self._watcher.loader

    def add_evidence(self, trace: OperatorTrace, report: WorkerReport) -> None:
        report.precision = trace.precision or None

    def count_flops(self, count: flops.FlopCount) -> Steps:
        watcher = self._watcher

        def counted(model: object, run: Run) -> Run:
            if not isinstance(model, nn.Module):
                return run

            def counted_call(*args: Any, **kwargs: Any) -> Any:
                is_trainable = [each.requires_grad for each in model.parameters()]
                if torch.is_grad_enabled() and any(is_trainable):
                    factor = flops.BACKWARD_TOO
                    count.has_frozen_layers |= not all(is_trainable)
                else:  # A frozen teacher is part of the step, and evaluation is not.
                    factor = 0 if watcher.trains(model) else 1
                with count.forward_pass(model, factor):
                    return run(*args, **kwargs)

            return counted_call

        def give_up(error: Exception) -> None:
            """Ends all ranks and keeps their timing. A step may fit in memory only when it is compiled."""
            count.error = error
            count.add_to(self._report, self.flops_advice)
            self._channel.end(FAILED)

        steps = 1 if self.keep_one_shape() else flops.COUNTED_BATCHES
        watcher.wrappers.append(counted)
        on_error, watcher.on_error = watcher.on_error, give_up
        watcher.on_crash = give_up
        with flops.uncompiled():
            for _ in range(steps):
                yield
                count.end_step(watcher.finder.last.read().samples)
        watcher.wrappers.remove(counted)
        watcher.on_error, watcher.on_crash = on_error, None
        # Compiled code may hide its operators from the evidence, and here they were all seen.
        self._report.precision = count.precision or self._report.precision

    def keep_one_shape(self) -> bool:
        """We cannot choose a script's batches, so this only says whether they have had one shape."""
        varies = len({tuple(step.shape) for step in self._report.timed}) > 1
        return not ranks.on_any_rank(varies, self._recorder.device)

    def memory_cap_mb(self, limit_mb: float | None) -> float | None:
        """Gives the limit only on a CPU, since a script's limit is always on the host's memory."""
        return None if self._recorder.is_on_gpu else limit_mb

    def start_parity(self, parity: ParityRecorder) -> None:
        if isinstance(parity, AnchoredRecorder):
            self._probe: ScriptProbe = AnchoredProbe(self._watcher, self._channel, parity)
        else:
            self._probe = self._trail = ScriptTrail(self._watcher, self._channel, parity)

    def parity_step(self, number: int) -> Generator[None, None, bool]:
        return self._probe.step(number)

    def beside_the_trail(self, steps: Steps) -> Steps:
        self.stop_before_side_effects()
        return self._trail.beside(steps)

    def follow_the_trail(self) -> Steps:
        if self._channel.request.steps_ahead > self._recorder.count:
            self.stop_before_side_effects()
            self._watcher.on_error = self._watcher.on_crash = lambda error: self._channel.end(FAILED)
            yield from self._trail.follow()


def _why_no_gpu() -> str:
    """Says why this torch cannot use a GPU, or gives an empty text if it can."""
    if not (torch.version.cuda or torch.version.hip):
        return f"its torch, {torch.__version__}, is built for CPUs"
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        if torch.cuda.is_available():
            return ""
        try:
            torch.cuda.init()
        except RuntimeError as error:
            return f"its torch, {torch.__version__}, says: {str(error).partition('. ')[0].splitlines()[0]}"
    return ""
