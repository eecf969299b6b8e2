"""Records a parity pass: a CountSketch of each step's gradients and update, from shared weights."""

from __future__ import annotations

import array
from collections.abc import Collection, Iterable, Mapping
from contextlib import ExitStack

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from stepbench.worker import stand_ins
from stepbench.worker.anchors import Anchors
from stepbench.worker.channel import LauncherChannel
from stepbench.worker.protocol import Sketches
from stepbench.worker.sketch import Sketcher


class ParityRecorder(ExitStack):
    """Records sketches, and fixes dropout while open. With `places`, a method acts on those weights only."""

    def __init__(self, channel: LauncherChannel, is_twin: bool) -> None:
        """A twin runs the same code in fp32, with other last bits. Its distance shows what rounding does."""
        super().__init__()
        self.is_twin, self.widened = is_twin, stand_ins.Widened()
        self.found = channel.report.sketches = Sketches()
        self.weights: list[Tensor] = []
        self.modules: list[tuple[str, nn.Module]] = []
        self.last_step: list[Tensor] = []
        self.this_step: list[Tensor] = []
        """Each holds a stack of gradients and update for every optimiser that has worked in that step."""
        self._channel, self._layer_names = channel, dict[int, str]()
        self._dropout = self.enter_context(stand_ins.fixed_dropout(self._layer_names))

    def name_layers(self, modules: Iterable[tuple[str, nn.Module]]) -> None:
        self.modules = list(modules)
        self._layer_names.update((id(module), name) for name, module in self.modules)

    def follow(self, named: Mapping[str, Tensor], device: torch.device) -> None:
        named = dict(sorted(named.items(), key=lambda entry: entry[0]))
        self.weights, self._sketch = list(named.values()), Sketcher(named, device)
        self.anchors = Anchors(named, device, jitters=self.is_twin)
        self.found.names = self._sketch.names
        self.found.weights = self._sketch(self.anchors.bases).norm(dim=1).tolist()

    def sketch_gradients(self, loss_scale: float, places: Collection[int] | None = None) -> Tensor:
        return self._sketched([each.grad for each in self.weights], places) / loss_scale

    def sketch_weights(self, places: Collection[int] | None = None) -> Tensor:
        return self._sketched(self.weights, places)

    def places_of(self, optimizer: Optimizer) -> list[int]:
        own = {id(each) for group in optimizer.param_groups for each in group["params"]}
        return [place for place, each in enumerate(self.weights) if id(each) in own]

    def end_step(self, batch_histograms: list[list[int]], accumulates: bool) -> None:
        """Adds the step before this one to the file of sums, since that is now complete."""
        found = self.found
        if self.last_step:
            with open(self._channel.path("sums"), "ab") as file:
                array.array("f", torch.stack(self.last_step).sum(0).flatten().tolist()).tofile(file)
        else:
            found.batch_norm = stand_ins.batch_norm(self.modules, accumulates)
        self.last_step, self.this_step = self.this_step, []
        found.rows.append(batch_histograms)
        found.dropout = sorted(self._dropout)
        has_kinked_layer = any(isinstance(each, stand_ins.KINKED) for _, each in self.modules)
        found.has_kinks = self.widened.saw_kink or has_kinked_layer

    def _sketched(self, tensors: Iterable[Tensor | None], places: Collection[int] | None) -> Tensor:
        wanted = range(len(self.weights)) if places is None else set(places)
        return self._sketch([each if place in wanted else None for place, each in enumerate(tensors)])
