"""Records a parity pass: a CountSketch of each step's gradients, update and buffers."""

from __future__ import annotations

import array
from collections.abc import Collection, Iterable, Mapping
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from stepbench.errors import Unsupported
from stepbench.worker.channel import LauncherChannel
from stepbench.worker.parity import first_weights, rows, stand_ins
from stepbench.worker.parity.anchors import Anchors
from stepbench.worker.parity.buffers import Buffers
from stepbench.worker.parity.copies import CopyWatch
from stepbench.worker.parity.outputs import OutputWatch
from stepbench.worker.parity.sketch import Sketcher, Sums
from stepbench.worker.protocol import WEIGHTS_SUFFIX, Match, Sketches, TensorFacts


class StepSums:
    """Holds one step's sketches, which every optimiser that works in it adds to."""

    def __init__(self, sketcher: Sketcher) -> None:
        self.gradients, self.before, self.after = (sketcher.new_sums() for _ in range(3))
        self.has_update = False


class ParityRecorder(ExitStack):
    """Records a run as it is, and changes nothing in it. `numbers` are places among `weights`."""

    is_twin = False

    def __init__(self, channel: LauncherChannel) -> None:
        super().__init__()
        self.found = channel.report.sketches = Sketches()
        self.weights: list[Tensor] = []
        self.modules: list[tuple[str, nn.Module]] = []
        self.modules_beside: list[tuple[str, nn.Module]] = []
        """Holds the layers around the model and in its copies, of which only the buffers are followed."""
        self.this_step: StepSums
        self.last_step: StepSums | None = None
        self.match = Match.load(path) if (path := channel.request.match) else None
        self._channel, self._numbers = channel, dict[int, int]()
        self._outputs: OutputWatch | None = None
        self._unwritten: list[tuple[str, Tensor]] = []
        self._first_weights: first_weights.Kept = {}
        """These two wait for the end of a step, since a script's rank is not known before its first."""

    def name_layers(self, modules: Iterable[tuple[str, nn.Module]]) -> None:
        self.modules = list(modules)

    def watch_outputs(self) -> None:
        """Must be called before the first forward pass."""
        self._outputs = OutputWatch(self.modules)

    def follow(self, named: Mapping[str, Tensor], device: torch.device) -> None:
        """Starts to follow these weights, which no update may have changed yet."""
        if not named:
            raise Unsupported("its optimisers hold no weight that gets a gradient")
        self.weights = list(named.values())
        self._numbers = {id(each): number for number, each in enumerate(self.weights)}
        layout = self._start(named, device)
        self._sketcher, self.found.names = Sketcher(layout), layout.slots
        self.this_step, self.found.shards = StepSums(self._sketcher), [1] * len(layout.slots)
        for each in layout.rows:
            for slot in each.slots.unique().tolist():
                self.found.shards[slot] = each.part.shards
        for weights in (self._starts(), self.weights):
            sums = self._sketcher.new_sums()
            for number, weight in enumerate(weights):
                sums.add(number, weight)
            self._append("starts", sums.total())
        self._buffers = Buffers([*self.modules, *self.modules_beside])
        self.found.buffers = self._buffers.names

    def numbers_of(self, optimizer: Optimizer) -> list[int]:
        stepped = (id(each) for group in optimizer.param_groups for each in group["params"])
        return sorted({self._numbers[each] for each in stepped if each in self._numbers})

    def add_gradients(self, step: StepSums, numbers: Collection[int], loss_scale: float) -> None:
        step.has_update = True
        for number in numbers:
            weight = self.weights[number]
            step.gradients.add(number, _laid_out_like(weight, weight.grad), 1 / loss_scale)

    def add_weights(self, sums: Sums, numbers: Collection[int]) -> None:
        for number in numbers:
            sums.add(number, self.weights[number])

    def end_step(self, batch_histograms: list[list[int]], accumulates: bool) -> None:
        """Adds the step before this one to the file of sums, since that is now complete."""
        if step := self.last_step:
            self._append(
                "sums", torch.stack([step.gradients.total(), step.after.total() - step.before.total()])
            )
        else:
            self.found.batch_norm = stand_ins.batch_norm(self.modules, accumulates)
        self.stop_watching_outputs()
        self._append("buffers", self._buffers.sketched())
        self._write()
        self.last_step, self.this_step = self.this_step, StepSums(self._sketcher)
        self.found.rows.append(batch_histograms)
        self.found.has_kinks = any(isinstance(each, stand_ins.KINKED) for _, each in self.modules)

    def stop_watching_outputs(self) -> None:
        if self._outputs:
            self.found.outputs, self._outputs = self._outputs.close(), None

    def count_step(self, was_skipped: bool) -> None:
        self.found.steps_seen += 1
        if was_skipped:
            self.found.skipped.append(self.found.steps_seen)

    def note_rates(self, optimizers: Iterable[Optimizer]) -> None:
        """Notes the step's learning rates in a form that does not depend on how the weights are grouped."""
        groups = (group for each in optimizers for group in each.param_groups)
        trained = (group for group in groups if any(id(each) in self._numbers for each in group["params"]))
        rates = {float(group.get("lr") or 0) for group in trained} or {0}
        self.found.schedule.append([min(rates), max(rates), sum(rates) / len(rates)])

    def after_update(self, count: int, optimizer: Optimizer, numbers: Collection[int]) -> None:
        """Is called after that optimiser's update of that number, counted from 1."""

    def after_step(self, is_last: bool) -> None:
        self._copies.note()
        if is_last:
            self.found.copies = self._copies.find()

    def _start(self, named: Mapping[str, Tensor], device: torch.device) -> rows.Layout:
        if self._channel.request.task == "first_weights":
            self._first_weights = first_weights.copied(named)
        layout, self._copies = rows.by_content(named), CopyWatch(self.weights)
        for (name, tensor), own in zip(named.items(), layout.rows):
            self.found.tensors.append(
                TensorFacts(name, rows.shape_of(tensor), own.part.first_row, len(own.keys))
            )
            self._append("keys", own.keys)
        return layout

    def _starts(self) -> Iterable[Tensor]:
        return self.weights

    def _append(self, suffix: str, values: Tensor) -> None:
        self._unwritten.append((suffix, values))

    def _write(self) -> None:
        for suffix, values in self._unwritten:
            kind = "f" if values.is_floating_point() else "q"
            self._channel.append(suffix, array.array(kind, values.flatten().tolist()))
        if self._first_weights:
            first_weights.save(self._first_weights, self._channel.path(WEIGHTS_SUFFIX))
        self._unwritten, self._first_weights = [], {}


class AnchoredRecorder(ParityRecorder):
    """Records steps that start from shared weights, and fixes dropout while it is open."""

    def __init__(self, channel: LauncherChannel, is_twin: bool) -> None:
        """A twin runs the same code in fp32, with other last bits. Its distance shows what rounding does."""
        super().__init__(channel)
        self.is_twin, self.widened = is_twin, stand_ins.Widened()
        self._layer_names: dict[int, str] = {}
        self._dropout = self.enter_context(stand_ins.fixed_dropout(self._layer_names))

    def name_layers(self, modules: Iterable[tuple[str, nn.Module]]) -> None:
        super().name_layers(modules)
        self._layer_names.update((id(module), name) for name, module in self.modules)

    def end_step(self, batch_histograms: list[list[int]], accumulates: bool) -> None:
        super().end_step(batch_histograms, accumulates)
        self.found.dropout = sorted(self._dropout)
        self.found.has_kinks |= self.widened.saw_kink
        if self.widened.narrow_operator:
            raise Unsupported(f"{self.widened.narrow_operator} still ran in a half type")

    def after_update(self, count: int, optimizer: Optimizer, numbers: Collection[int]) -> None:
        self.anchors.restore(count, optimizer, numbers)

    def after_step(self, is_last: bool) -> None:
        pass

    def _start(self, named: Mapping[str, Tensor], device: torch.device) -> rows.Layout:
        self.found.is_guessed = bool(self.match and self.match.is_guessed)
        if self.match and self.match.weights:
            first_weights.load(named, self.match)
        layout = rows.by_name(named, self.match)
        self.anchors = Anchors(self.weights, layout, device, jitters=self.is_twin)
        return layout

    def _starts(self) -> Iterable[Tensor]:
        return self.anchors.bases


def _laid_out_like(weight: Any, gradient: Any) -> Any:
    if hasattr(gradient, "placements") and gradient.placements != weight.placements:
        return gradient.redistribute(weight.device_mesh, weight.placements)
    return gradient
