"""One training step, built the same way for timed runs and for every pass."""

import functools
import itertools
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path

import numpy as np
import torch
from accelerate import Accelerator
from accelerate.utils import set_seed
from torch.nn.modules.module import register_module_forward_pre_hook
from torch.utils._pytree import tree_map_only

from stepbench import switches
from stepbench.errors import Unsupported
from stepbench.settings.training import TrainingSettings, device_spec
from stepbench.switches.trace import OperatorTrace
from stepbench.training import checkpoints, contract, evidence, parallelism
from stepbench.training.engine import Engine, StepOutput
from stepbench.training.gradients import Gradients
from stepbench.training.lamb import Lamb
from stepbench.training.loss_scale import LossScale
from stepbench.training.optimizers import build_optimizer, start_moments
from stepbench.training.schedules import Schedule
from stepbench.training.workload import Batch, Workload
from stepbench.worker import clock, flops, guard_client, ranks
from stepbench.worker.compiling import compiled_graphs
from stepbench.worker.protocol import WorkerReport
from stepbench.worker.recorder import Steps


class Trainer(Engine):
    flops_advice = "; give `flops` in work()"

    def __init__(self, workload: Workload, accelerator: Accelerator, **instead: object) -> None:
        """Builds the step. `instead` overrides switches without the workload's seeing it."""
        self.workload, self._spec = workload, device_spec(workload.settings)
        self.setup = self._spec.setup(**instead)
        self.settings: TrainingSettings = self._spec.ours.model_copy(update=instead)
        self.accelerator = accelerator
        self.device: torch.device = accelerator.device
        switches.configure_torch(self.setup, self.device)
        self._options = switches.step_options(self.setup)
        self._around_forward = _nested(self._options.around_forward, self.device.type)

        seed_all(self.settings.seed)
        # A model that is to be sharded may not fit on the device.
        is_sharded = parallelism.is_sharded(self._options, accelerator)
        self.model = (
            contract.model(workload).train()
            if is_sharded
            else contract.model(workload).to(self.device).train()
        )
        seed_all(self.settings.seed, accelerator.process_index + 1)
        switches.apply_to_model(self.model, self.setup)
        self._ranks = parallelism.spread(self.model, self.settings, self._options, accelerator)
        self.parallel_model = self._ranks.model
        workload.before_training(self.model)
        self.parameters = [parameter for parameter in self.model.parameters() if parameter.requires_grad]
        self._own_optimizer = workload.optimizer(self.model)
        self.optimizer = self._own_optimizer or build_optimizer(
            workload, self.settings, self.model, self._options
        )
        self.loss_scale = LossScale(self._options, self.device)
        self.schedule = Schedule(self.settings, self.optimizer, self.device)
        self.gradients = Gradients(self._options, self.parallel_model)
        self.batches = contract.batches(workload, workload.batches())
        self._last: StepOutput | None = None
        self._is_preparing = guard_client.GUARD in os.environ
        self._graphs_before_window = compiled_graphs()

    def step(self) -> StepOutput:
        with nullcontext() if self._last else switches.refusals_as_unsupported(self.setup):
            self._last = self.update(self.accumulate(self.settings.accumulation))
        return self._last

    def accumulate(self, micro_batches: int) -> StepOutput:
        """Leaves the gradients of the mean loss, averaged over ranks, in the parameters."""
        work, losses, data_wait_s = Counter[str](), [], 0.0
        for number in range(1, micro_batches + 1):
            started = clock.now()
            batch = next(self.batches)
            data_wait_s += clock.now() - started
            if self._is_preparing:
                self._end_preparation()
            work.update(contract.work(self.workload, batch))
            is_last = number == micro_batches
            if is_last:
                self.gradients.take_back()
            averages = is_last or self._options.averages_every_micro_batch
            with nullcontext() if averages else self._ranks.without_averaging():
                with self._around_forward():
                    loss = contract.loss(self.workload, self.parallel_model, self._on_device(batch))
                loss = loss.float() / micro_batches
                self.accelerator.backward(self.loss_scale.scaler.scale(loss))
            if not is_last:
                self.gradients.set_aside(is_first=number == 1)
            losses.append(loss.detach())
        return StepOutput(dict(work), sum(losses[1:], losses[0]), data_wait_s=data_wait_s)

    def _end_preparation(self) -> None:
        """Tells the guard to keep what a user's class has written so far, for the point's later launches."""
        self._is_preparing = False
        ranks.wait_for_all(self.device)
        guard_client.ask(guard_client.TRAINING_BEGINS)

    def update(self, step: StepOutput) -> StepOutput:
        step = self.optimise(step)
        self.workload.after_step(self.model)
        return step

    def optimise(self, step: StepOutput) -> StepOutput:
        if self.settings.clip_norm and not isinstance(self.optimizer, Lamb):  # which clips as it updates
            self.loss_scale.scaler.unscale_(self.optimizer)
            torch.nn.utils.clip_grad_norm_(self.parameters, self.settings.clip_norm)
        lr = self.schedule.apply()
        skipped = self.loss_scale.update(self.optimizer)
        self.schedule.advance(skipped)
        self.optimizer.zero_grad()
        return step._replace(lr=lr, skipped=skipped)

    def save(self, path: Path) -> None:
        checkpoints.save(path if self.accelerator.is_main_process else None, self.model, self.optimizer)

    def load(self, path: Path) -> None:
        """Keeps weights and moments. Step counts, the schedule, the data and the loss scale start afresh."""
        if self._own_optimizer:
            raise Unsupported("phases: the state of a workload's own optimiser cannot be carried over")
        start_moments(self.optimizer, self.settings)
        checkpoints.load(path, self.model, self.optimizer)

    def is_settled(self) -> bool:
        return not (self._last and self._last.skipped) or self.loss_scale.static is not None

    def open_window(self) -> None:
        super().open_window()
        self._graphs_before_window = compiled_graphs()

    def close_window(self, report: WorkerReport) -> None:
        report.has_loader = True
        if late := compiled_graphs() - self._graphs_before_window:
            report.warnings.append(
                f"{late} graphs were compiled inside the timed window; raise `warmup_steps`"
            )
        super().close_window(report)

    def trained_parameters(self) -> Iterable[torch.Tensor]:
        return self.parameters

    def optimizers(self) -> Iterable[torch.optim.Optimizer]:
        return [self.optimizer]

    def observed_step(self) -> Steps:
        """Takes the step that is traced. It has a second micro-batch only if a switch acts between two."""
        acts_between = self._options.averages_every_micro_batch or self._options.sum_type is not None
        self.update(self.accumulate(min(self.settings.accumulation, 2 if acts_between else 1)))
        yield from ()

    def complete_trace(self, trace: OperatorTrace) -> None:
        trace.sent_as, trace.summed_as = self.gradients.sent_as, self.gradients.summed_as
        self._ranks.describe(trace)

    def add_evidence(self, trace: OperatorTrace, report: WorkerReport) -> None:
        with torch.no_grad(), self._around_forward(), self._ranks.outside_a_step():
            own = contract.evidence(self.workload, self.model, self._on_device(next(self.batches)))
        report.evidence |= evidence.of_settings(self._spec, trace, own, bool(self._own_optimizer))
        report.warnings += evidence.taken_names(self._spec)

    def count_flops(self, count: flops.FlopCount) -> Steps:
        """Counts FLOPs from forward passes, without gradients."""
        count.has_frozen_layers = not all(each.requires_grad for each in self.model.parameters())
        layers = set(self.model.modules())

        def note_weights(module: torch.nn.Module, _: object) -> None:
            if module not in layers and any(True for _ in module.parameters(recurse=False)):
                count.has_frozen_layers = True

        try:
            with self._ranks.outside_a_step(), flops.uncompiled():
                for batch in itertools.islice(self.batches, flops.COUNTED_BATCHES):
                    samples = contract.work(self.workload, batch)["samples"]
                    on_device = self._on_device(batch)
                    with (
                        torch.no_grad(),
                        self._around_forward(),
                        register_module_forward_pre_hook(note_weights),
                        count.forward_pass(self.model),
                    ):
                        self.workload.loss(self.model, on_device)
                    count.end_step(samples)
        except Exception as error:  # The timing stands without them.
            count.error = error
        yield from ()

    def keep_one_shape(self) -> bool:
        self.batches = _of_one_shape(self.batches)
        return True

    def _on_device(self, batch: Batch) -> Batch:
        """Gives a plain dict on every device, so that what works on a CPU works on a GPU."""
        if self.device.type == "cpu":
            return dict(batch)
        return tree_map_only(torch.Tensor, self._sent, dict(batch))

    def _sent(self, tensor: torch.Tensor) -> torch.Tensor:
        if not tensor.is_cpu:
            return tensor
        # From pageable memory the copy would wait for the device. An expanded tensor cannot be pinned.
        whole = tensor.contiguous() if 0 in tensor.stride() else tensor
        return whole.pin_memory().to(self.device, non_blocking=True)


def _of_one_shape(batches: Iterator[Batch]) -> Iterator[Batch]:
    """Yields copies of one batch. The loader still makes its own, since it may be what leaks."""
    first = dict(next(batches))
    for _ in itertools.chain([first], batches):
        yield tree_map_only(torch.Tensor, lambda tensor: tensor.detach().clone(), first)


def _nested(
    contexts: list[Callable[[str], AbstractContextManager[object]]], device_type: str
) -> Callable[[], AbstractContextManager[object]]:
    """Gives one context that enters them all. It runs in the timed step, so a single one is left bare."""
    if len(contexts) < 2:
        return functools.partial(contexts[0], device_type) if contexts else nullcontext
    inner = _nested(contexts[1:], device_type)

    @contextmanager
    def entered() -> Iterator[None]:
        with contexts[0](device_type), inner():
            yield

    return entered


def seed_all(seed: int, stream: int = 0) -> None:
    set_seed(int(np.random.SeedSequence([seed % 2**64, stream]).generate_state(1)[0]))
