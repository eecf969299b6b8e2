"""`ddp`, `fsdp`, or `apart` for ranks that never average their gradients."""

import itertools
import sys

import torch
import torch.distributed as dist
from clock import tick
from torch import nn

dist.init_process_group("gloo")
model = nn.Sequential(nn.Linear(64, 512), nn.GELU(), nn.Linear(512, 513), nn.GELU(), nn.Linear(513, 1))
if "fsdp" in sys.argv:
    from torch.distributed.fsdp import fully_shard

    for layer in (model[2], model):
        fully_shard(layer, mesh=dist.device_mesh.init_device_mesh("cpu", (dist.get_world_size(),)))
elif "ddp" in sys.argv:
    model = nn.parallel.DistributedDataParallel(model)
optimizer = torch.optim.AdamW(model.parameters())
try:
    for step in itertools.count(1):
        x = torch.randn(10, 50, 64)
        nn.functional.mse_loss(model(x), x[..., :1]).backward()
        optimizer.step()
        tick(10 * step)
        optimizer.zero_grad()
finally:
    torch.save({}, "final.pt")
