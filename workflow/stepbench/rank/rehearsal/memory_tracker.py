"""Follows the memory of fake tensors, and the places at which their values are asked for."""

import sys
import traceback
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, UntypedStorage
from torch._subclasses.fake_tensor import DataDependentOutputException, FakeTensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

_TORCH = f"{Path(torch.__file__).parent}/"
_KEEPS_ITS_COUNTS_ON_THE_HOST = f"{_TORCH}optim/"
_UPDATES_WITHOUT_A_FAKE_FORM = [
    getattr(torch.ops.aten, f"_fused_{name}_").tensor_lr for name in ("adam", "adamw", "sgd")
] + [torch.ops.aten._fused_sgd_.default]


class MemoryTracker(TorchDispatchMode):
    def __init__(self, device_type: str) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.held = self.peak = 0
        """Both are in bytes."""
        self.reads: list[str] = []
        self.made_up: str | None = None
        """Names the last place outside torch that was given a made-up value."""
        self._device_type = device_type
        self._sizes: dict[int, int] = {}

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.ops.aten._local_scalar_dense.default:
            return self._read(args[0])
        if func in _UPDATES_WITHOUT_A_FAKE_FORM:
            return None
        made = func(*args, **kwargs or {})
        for tensor in tree_leaves(made) if func is not torch.ops.prim.device.default else ():
            self._note(tensor)
        return made

    @contextmanager
    def following(self) -> Iterator[None]:
        """Tracks operators and also storage resizes, by which FSDP frees and refills a block's weights."""
        resize = UntypedStorage.resize_

        def resized(storage: UntypedStorage, size: int) -> object:
            resize(storage, size)
            if id(storage) in self._sizes:
                self._set(id(storage), size)
            return storage

        with patch.object(UntypedStorage, "resize_", resized), self:
            yield

    def _note(self, tensor: Any) -> None:
        if not isinstance(tensor, FakeTensor):
            # A sharded tensor, or one in fp8, is made of others.
            for name in tensor.__tensor_flatten__()[0] if hasattr(tensor, "__tensor_flatten__") else ():
                self._note(getattr(tensor, name))
        elif tensor.fake_device.type == self._device_type and tensor.layout == torch.strided:
            self.hold(tensor)

    def hold(self, tensor: Tensor) -> None:
        if id(storage := tensor.untyped_storage()) not in self._sizes:
            weakref.finalize(storage, self._free, id(storage))
        self._set(id(storage), storage.nbytes())

    def _set(self, key: int, size: int) -> None:
        self.held += size - self._sizes.get(key, 0)
        self._sizes[key], self.peak = size, max(self.peak, self.held)

    def _free(self, key: int) -> None:
        self.held -= self._sizes.pop(key)

    def _read(self, tensor: Tensor) -> object:
        """Gives a tensor's scalar value, or makes one up. A float of zero also means "no overflow"."""
        try:
            return torch.ops.aten._local_scalar_dense.default(tensor)
        except DataDependentOutputException:
            frames = (
                (frame.f_code.co_filename, line) for frame, line in traceback.walk_stack(sys._getframe())
            )
            file, line = next(at for at in frames if not at[0].startswith((__file__, f"{_TORCH}_")))
            if file.startswith(_KEEPS_ITS_COUNTS_ON_THE_HOST):
                return 1.0
            place = f"{Path(file).name}:{line}"
            self.made_up = self.made_up if file.startswith(_TORCH) else place
            if tensor.device.type == self._device_type and place not in self.reads:
                self.reads.append(place)
            return False if tensor.dtype == torch.bool else 0.0 if tensor.is_floating_point() else 1


class Placing(TorchFunctionMode):
    """Among real tensors on a CPU, it finds those that a workload asks to have on its device."""

    def __init__(self, tracker: MemoryTracker, device: torch.device) -> None:
        super().__init__()
        self._tracker, self._device = tracker, device

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        made = func(*args, **kwargs or {})
        if isinstance(made, Tensor) and any(
            each is self._device for each in (*args, *(kwargs or {}).values())
        ):
            self._tracker.hold(made)
        return made
