"""How the ranks share a model: each has a copy under DDP, or a part under FSDP2."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from typing import Any

import torch
import torch.distributed as dist
from accelerate import Accelerator
from torch import Tensor, nn

from stepbench.errors import Unsupported
from stepbench.settings.training import TrainingSettings
from stepbench.switches.base import StepOptions
from stepbench.switches.layers import blocks
from stepbench.switches.trace import OperatorTrace
from stepbench.worker.shards import local


class Replicated:
    def __init__(self, model: nn.Module, accelerator: Accelerator) -> None:
        self.model: Any = accelerator.prepare_model(model)
        self._accelerator = accelerator

    def without_averaging(self) -> AbstractContextManager[object]:
        return self._accelerator.no_sync(self.model)

    def outside_a_step(self) -> AbstractContextManager[object]:
        """Gives a context for calls of the plain model that no backward pass follows."""
        return nullcontext()

    def describe(self, seen: OperatorTrace) -> None:
        pass


class Sharded(Replicated):
    """Applies FSDP2. Each block is gathered as it runs; what lies outside them stays gathered for a step."""

    def __init__(self, model: nn.Module, device: torch.device, options: StepOptions, replicas: int) -> None:
        from torch.distributed.device_mesh import init_device_mesh
        from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

        self.model, self._mesh = model, (replicas, dist.get_world_size() // replicas)
        for name in (name for name, each in model.named_parameters() if not each.ndim):
            raise Unsupported(
                f"sharding: FSDP2 cannot divide {name}, which has no dimension; give it the shape [1]"
            )
        _start_alike(model, device)
        axes = {"replicas": replicas} if replicas > 1 else {}
        axes["shards"] = self._mesh[1]
        mesh = init_device_mesh(device.type, tuple(axes.values()), mesh_dim_names=tuple(axes))
        # Left to itself it would reduce in the gathered type, and round a model's inputs to it.
        policy = MixedPrecisionPolicy(
            options.gather_type, options.wire_type or torch.float32, cast_forward_inputs=False
        )
        norms = [each for each in model.modules() if options.gather_type and _needs_fp32(each, device)]
        for part in dict.fromkeys((*norms, *_own_blocks(model))):
            part.register_forward_hook(_without_views)
            fully_shard(
                part, mesh=mesh, mp_policy=replace(policy, param_dtype=None) if part in norms else policy
            )
        fully_shard(model, mesh=mesh, mp_policy=policy)

    @contextmanager
    def without_averaging(self) -> Iterator[None]:
        self.model.set_requires_gradient_sync(False)
        yield
        self.model.set_requires_gradient_sync(True)

    @contextmanager
    def outside_a_step(self) -> Iterator[None]:
        self.model.unshard()
        try:
            yield
        finally:
            self.model.reshard()

    def describe(self, seen: OperatorTrace) -> None:
        weights = list(self.model.parameters())
        seen.mesh = self._mesh
        seen.held_share = sum(local(each).numel() for each in weights) / sum(map(Tensor.numel, weights))
        sent = seen.types_of("c10d::_?reduce_scatter")
        seen.sent_as = {"bf16": torch.bfloat16, "fp16": torch.float16}.get(
            min(sent, default=""), torch.float32
        )


def is_sharded(options: StepOptions, accelerator: Accelerator) -> bool:
    return options.sharding != "none" and accelerator.num_processes > 1


def spread(
    model: nn.Module, settings: TrainingSettings, options: StepOptions, accelerator: Accelerator
) -> Replicated:
    if not is_sharded(options, accelerator):
        return Replicated(model, accelerator)
    in_halves = settings.devices >= 4 and settings.devices % 2 == 0
    usual = settings.nodes if settings.nodes > 1 and settings.devices > 1 else 1 + in_halves
    return Sharded(
        model, accelerator.device, options, (options.replicas or usual) if options.sharding == "hsdp" else 1
    )


@torch.no_grad()
def _start_alike(model: nn.Module, device: torch.device) -> None:
    """Broadcasts rank 0's weights, as DDP does, but one at a time, as the device may not hold them all."""
    for tensor in (*model.parameters(), *model.buffers()):
        dist.broadcast(sent := tensor.detach().to(device).contiguous(), 0)
        tensor.copy_(sent)


def _needs_fp32(layer: nn.Module, device: torch.device) -> bool:
    """Picks norms to keep in fp32: a batch norm matches its statistics; only GPU autocast widens others."""
    is_bare = device.type == "cpu" and isinstance(layer, nn.LayerNorm | nn.GroupNorm)
    return (is_bare or hasattr(layer, "running_mean")) and getattr(layer, "weight", None) is not None


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _without_views(block: nn.Module, inputs: object, output: Any) -> Any:
    """Clones an output that is a view. Changed in place, it would lose FSDP2's hook for the backward pass."""
    return output.clone() if isinstance(output, Tensor) and output._base is not None else output


def _own_blocks(model: nn.Module) -> list[nn.Module]:
    """Lists the model's blocks, without those that share a weight with another part of the model."""
    uses: dict[int, int] = {}
    for _, weight in model.named_parameters(remove_duplicate=False):
        uses[id(weight)] = uses.get(id(weight), 0) + 1
    return [block for block in blocks(model) if all(uses[id(weight)] == 1 for weight in block.parameters())]
