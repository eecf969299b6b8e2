"""What the worker needs of the training loop that it measures."""

from __future__ import annotations

from collections.abc import Generator, Iterable
from typing import TYPE_CHECKING

from torch import Tensor
from torch.optim import Optimizer

from stepbench.switches.base import Setup
from stepbench.switches.trace import OperatorTrace
from stepbench.worker import memory
from stepbench.worker.flops import FlopCount
from stepbench.worker.protocol import WorkerReport
from stepbench.worker.recorder import Steps

if TYPE_CHECKING:
    from stepbench.worker.parity.recorder import ParityRecorder


class TrainingLoop:
    """Our own engines and `attach.script_loop.ScriptLoop` derive from this.

    A method that gives `Steps` may ask for further steps by yielding, or do its work at once.
    """

    setup: Setup
    is_endless = True
    """A script may end once it has taken the steps of one run."""
    flops_advice = ""
    """Ends a warning about counted FLOPs."""

    def is_settled(self) -> bool:
        """Says whether the warm-up may end, which it must not while a loss scale is still falling."""
        return True

    def open_window(self) -> None:
        """Is called just before the timed steps."""

    def stop_before_side_effects(self) -> None:
        """From here on, the loop is ended before it uses the network or starts a program."""

    def look_ahead(self) -> Steps:
        """Follows the run beyond a survey's timed steps."""
        raise NotImplementedError

    def declared_steps(self) -> int | None:
        """Gives the length of the whole run, where the loop shows it."""
        return None

    def trials(self) -> Steps:
        """Gives the steps that try cures. It must be called before the loop is built."""
        raise NotImplementedError

    def follow_the_memory(self) -> Steps:
        """Saves what its tensors take as they grow. It must be called before the loop is built."""
        raise NotImplementedError

    def close_window(self, report: WorkerReport) -> None:
        """Is called once the report has the timed steps, and before any further step."""

    def trained_parameters(self) -> Iterable[Tensor]:
        return ()

    def optimizers(self) -> Iterable[Optimizer]:
        return ()

    def has_helpers(self) -> bool:
        """Says whether other processes or threads work for it."""
        return memory.has_helpers()

    def observed_step(self) -> Steps:
        """Takes the step that is traced for evidence."""
        yield

    def complete_trace(self, trace: OperatorTrace) -> None:
        """Adds what operators do not show."""

    def add_evidence(self, trace: OperatorTrace, report: WorkerReport) -> None:
        """Adds the evidence for settings that are not our switches."""

    def count_flops(self, count: FlopCount) -> Steps:
        yield from ()

    def keep_one_shape(self) -> bool:
        """Makes all further batches of one shape, as the check for leaks needs. Gives whether they are."""
        return False

    def memory_cap_mb(self, limit_mb: float | None) -> float | None:
        """Gives `memory_limit` where it holds for the loop's device."""
        return limit_mb

    def start_parity(self, parity: ParityRecorder) -> None:
        """From now on, it tells `parity` of each update."""
        raise NotImplementedError

    def parity_step(self, number: int) -> Generator[None, None, bool]:
        """Takes that step of a parity pass, counted from 1. Gives whether the step can be compared."""
        raise NotImplementedError

    def beside_the_trail(self, steps: Steps) -> Steps:
        """Takes steps for another purpose, and notes of them only what needs no operator."""
        return steps

    def follow_the_trail(self) -> Steps:
        """Follows the learning rates and the data beyond the steps that were sketched."""
        yield from ()
