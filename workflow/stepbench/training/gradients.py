"""The gradients' type on the wire, and while they accumulate."""

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch._C._distributed_c10d import GradBucket
from torch.nn.parallel import DistributedDataParallel

from stepbench.switches.base import StepOptions


class Gradients:
    def __init__(self, options: StepOptions, model: nn.Module) -> None:
        self._parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
        self._wire_type, self._sum_type = options.wire_type, options.sum_type
        self._sums: dict[nn.Parameter, Tensor] = {}
        self._replays_graphs = options.replays_graphs
        self.sent_as: torch.dtype | None = None
        self.summed_as: torch.dtype | None = None
        if self._wire_type and isinstance(model, DistributedDataParallel):
            # Torch's own bf16 hook refuses gloo.
            model.register_comm_hook(self, _narrow_all_reduce)

    def set_aside(self, is_first: bool) -> None:
        """Moves the gradients of any micro-batch but the last into the low-precision sums."""
        if not self._sum_type and not (self._replays_graphs and is_first):
            return
        fresh = {parameter: parameter.grad for parameter in self._parameters if parameter.grad is not None}
        if not self._sum_type:
            # These lie in the CUDA graph's own memory, which the next micro-batch overwrites.
            for parameter, gradient in fresh.items():
                parameter.grad = gradient.clone()
            return
        if known := [parameter for parameter in fresh if parameter in self._sums]:
            torch._foreach_add_([self._sums[each] for each in known], [fresh[each] for each in known])
        for parameter, gradient in fresh.items():
            if parameter not in self._sums:
                self._sums[parameter] = gradient.to(self._sum_type)
                self.summed_as = self._sums[parameter].dtype
            parameter.grad = None

    def take_back(self) -> None:
        """Puts the sums back in `.grad`, for the last backward pass to add to and average over ranks."""
        while self._sums:
            parameter, total = self._sums.popitem()
            parameter.grad = total.to(parameter.dtype)


def _narrow_all_reduce(state: Gradients, bucket: GradBucket) -> torch.futures.Future[Tensor]:
    buffer = bucket.buffer()
    # Divided first, so that the sum cannot overflow where the mean would not.
    narrow = torch.div(buffer, dist.get_world_size(), out=torch.empty_like(buffer, dtype=state._wire_type))
    state.sent_as = narrow.dtype
    return (
        dist.all_reduce(narrow, async_op=True).get_future().then(lambda done: buffer.copy_(done.value()[0]))
    )
