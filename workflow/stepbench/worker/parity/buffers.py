"""Sketches the buffers that a checkpoint would hold, such as a batch norm's statistics."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from stepbench.worker.parity import rows
from stepbench.worker.parity.sketch import Sketcher

_LARGEST = 1e15


class Buffers:
    def __init__(self, modules: list[tuple[str, nn.Module]]) -> None:
        self.names: list[str] = []
        self._holders: list[tuple[nn.Module, str, torch.Size]] = []
        placed: list[rows.Rows] = []
        for layer, module in modules:
            for name, buffer in module.named_buffers(recurse=False):
                if name in module._non_persistent_buffers_set or not _is_plain(buffer):
                    continue
                self.names.append(f"{layer}.{name} {'x'.join(map(str, buffer.shape))}".lstrip("."))
                self._holders.append((module, name, buffer.shape))
                # Its keys leave out its name, so that a renamed one can be compared.
                (own,) = rows.by_name({"": buffer}).rows
                placed.append(own._replace(slots=torch.full_like(own.slots, len(placed))))
        self._sketcher = Sketcher(rows.Layout(self.names, placed))

    def sketched(self) -> Tensor:
        """Looks each one up anew, since a layer may replace it in every step."""
        sums = self._sketcher.new_sums()
        for number, (module, name, shape) in enumerate(self._holders):
            buffer = getattr(module, name, None)
            sums.add(number, _finite(buffer) if buffer is not None and buffer.shape == shape else None)
        return sums.total()


def _finite(buffer: Tensor) -> Tensor:
    """A mask of infinities then stands still, and a statistic that overflows makes a jump."""
    return buffer.float().nan_to_num(_LARGEST).clamp_(-_LARGEST, _LARGEST)


def _is_plain(buffer: Tensor) -> bool:
    if type(buffer) is not Tensor or buffer.layout != torch.strided:
        return False
    return buffer.numel() > 0 and not (buffer.is_complex() or buffer.is_quantized or buffer.is_meta)
