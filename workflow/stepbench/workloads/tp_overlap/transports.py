"""Two ways to move data between ranks, behind one interface.

Every transfer returns at once. On a GPU it runs on a side stream, and `wait` only makes the current stream
wait for it. On a CPU it runs on another thread.
"""

import functools
import math
import os
from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from stepbench.backends import host
from stepbench.errors import Unsupported

Wait = Callable[[], object]

# Torch 2.13 renamed both.
_all_gather = getattr(dist, "all_gather_single", None) or dist.all_gather_into_tensor
_reduce_scatter = getattr(dist, "reduce_scatter_single", None) or dist.reduce_scatter_tensor


class Transport(ABC):
    def __init__(self, device: torch.device, dtype: torch.dtype) -> None:
        self.device, self.dtype = device, dtype
        self.rank, self.ranks = dist.get_rank(), dist.get_world_size()

    def local(self, *shape: int) -> Tensor:
        return torch.empty(shape, dtype=self.dtype, device=self.device)

    def sendable(self, *shape: int) -> Tensor:
        """Allocates a buffer that transfers may read. All ranks must ask for the same ones, in order."""
        return self.local(*shape)

    @abstractmethod
    def all_gather(self, whole: Tensor, part: Tensor) -> Wait:
        """whole: [ranks, *part.shape]."""

    @abstractmethod
    def reduce_scatter(self, part: Tensor, whole: Tensor) -> Wait: ...

    @abstractmethod
    def shift(self, received: Tensor, sent: Tensor, distance: int) -> Wait:
        """Sends to the rank `distance` ahead, and receives from the one as far behind."""


class Collectives(Transport):
    """Moves data through the collectives of NCCL, RCCL or gloo."""

    def all_gather(self, whole: Tensor, part: Tensor) -> Wait:
        return _all_gather(whole.flatten(0, 1), part, async_op=True).wait

    def reduce_scatter(self, part: Tensor, whole: Tensor) -> Wait:
        return _reduce_scatter(part, whole.flatten(0, 1), async_op=True).wait

    def shift(self, received: Tensor, sent: Tensor, distance: int) -> Wait:
        send = dist.P2POp(dist.isend, sent, (self.rank + distance) % self.ranks)
        receive = dist.P2POp(dist.irecv, received, (self.rank - distance) % self.ranks)
        pending = dist.batch_isend_irecv([send, receive])
        return lambda: [work.wait() for work in pending]


class PeerCopies(Transport):
    """Each rank copies what it needs straight from the others' buffers."""

    def __init__(self, device: torch.device, dtype: torch.dtype) -> None:
        super().__init__(device, dtype)
        self._lane = _SharedMemory() if device.type == "cpu" else _SymmetricMemory(device)
        self._peers: dict[int, list[Tensor]] = {}
        self._staging = functools.cache(lambda shape: self.local(*shape))

    def sendable(self, *shape: int) -> Tensor:
        buffers = self._lane.allocate(math.prod(shape), self.dtype)
        self._peers[buffers[self.rank].untyped_storage().data_ptr()] = buffers
        return buffers[self.rank].view(shape)

    def all_gather(self, whole: Tensor, part: Tensor) -> Wait:
        return self._start([(whole[peer], self._on(peer, part)) for peer in self._from_here()])

    def reduce_scatter(self, part: Tensor, whole: Tensor) -> Wait:
        # Allocated in the first warm-up step. Transfers run one after the other, so they can share it.
        staged = self._staging(whole.shape)
        copies = [(staged[peer], self._on(peer, whole[self.rank])) for peer in self._from_here()]
        return self._start(copies, lambda: torch.sum(staged, 0, out=part))

    def shift(self, received: Tensor, sent: Tensor, distance: int) -> Wait:
        return self._start([(received, self._on((self.rank - distance) % self.ranks, sent))])

    def _from_here(self) -> list[int]:
        """Lists the ranks, starting at this one, so that they do not all read the same peer at once."""
        return [(self.rank + step) % self.ranks for step in range(self.ranks)]

    def _on(self, peer: int, mine: Tensor) -> Tensor:
        """Gives the view of the peer's buffer that corresponds to `mine`."""
        buffers = self._peers[mine.untyped_storage().data_ptr()]
        start = mine.storage_offset() - buffers[self.rank].storage_offset()
        return buffers[peer][start : start + mine.numel()].view(mine.shape)

    def _start(self, copies: list[tuple[Tensor, Tensor]], then: Callable[[], object] = lambda: None) -> Wait:
        def transfer() -> None:
            self._lane.barrier()  # every source is written
            for target, source in copies:
                target.copy_(source)
            self._lane.barrier()  # and has been read, so its owner may write it again
            then()

        return self._lane.submit(transfer)


class _SharedMemory:
    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1)
        self._group = dist.new_group(backend="gloo")

    def allocate(self, count: int, dtype: torch.dtype) -> list[Tensor]:
        # An anonymous file is not bound by a container's small /dev/shm, and vanishes with its process.
        descriptor = host.file_in_memory("stepbench")
        os.ftruncate(descriptor, count * dtype.itemsize)
        paths: list[Any] = [None] * dist.get_world_size()
        dist.all_gather_object(paths, f"/proc/{os.getpid()}/fd/{descriptor}")
        buffers = [torch.from_file(path, shared=True, size=count, dtype=dtype) for path in paths]
        dist.barrier()
        os.close(descriptor)
        return buffers

    def barrier(self) -> None:
        dist.barrier(self._group)

    def submit(self, transfer: Callable[[], None]) -> Wait:
        return self._thread.submit(transfer).result


class _SymmetricMemory:
    """Shares buffers between GPUs. A contiguous copy runs on a copy engine, and takes no multiprocessor."""

    def __init__(self, device: torch.device) -> None:
        for peer in range(dist.get_world_size()):
            if peer != device.index and not torch.cuda.can_device_access_peer(device.index, peer):
                raise Unsupported(f"transport: GPU {device.index} has no peer access to GPU {peer}")
        self._device = device
        self._stream = torch.cuda.Stream(device, priority=-1)
        self._handles: list[Any] = []

    def allocate(self, count: int, dtype: torch.dtype) -> list[Tensor]:
        import torch.distributed._symmetric_memory as symmetric

        try:
            mine = symmetric.empty(count, dtype=dtype, device=self._device)
            handle: Any = symmetric.rendezvous(mine, dist.group.WORLD)  # type: ignore[arg-type]
        except RuntimeError as error:
            if "out of memory" in str(error):
                raise
            raise Unsupported(
                f"transport: torch has no symmetric memory here ({str(error)[:200]})"
            ) from error
        self._handles.append(handle)
        # Torch may carve the buffer out of a larger symmetric block, and this method knows the offset.
        return [
            mine if peer == handle.rank else handle.get_remote_tensor(peer, (count,), dtype)
            for peer in range(handle.world_size)
        ]

    def barrier(self) -> None:
        self._handles[0].barrier()

    def submit(self, transfer: Callable[[], None]) -> Wait:
        self._stream.wait_stream(torch.cuda.current_stream(self._device))
        with torch.cuda.stream(self._stream):
            transfer()
        return functools.partial(
            torch.cuda.current_stream(self._device).wait_event, self._stream.record_event()
        )
