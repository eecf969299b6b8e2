"""A run of 3,000 steps that evaluates and saves every 1,000. Its arguments are further habits."""

import os
import sys
import time

import torch
from torch import nn


class Net(nn.Linear):
    def forward(self, x):
        time.sleep(0.02)
        return {"loss": super().forward(x).square().mean(), "logits": torch.ones(4, 2**13)}


model = bare = Net(8, 2)
if "RANK" in os.environ:
    torch.distributed.init_process_group("gloo")
    model = nn.parallel.DistributedDataParallel(model)
optimizer, scaler = torch.optim.AdamW(model.parameters()), torch.amp.GradScaler("cpu", 1.0)
losses = [None]
for step in range(1, 3001):
    # The ranks meet a new shape at different steps.
    losses.append(model(torch.randn(4, 1 + (step == 700 + int(os.environ.get("RANK", 0))), 8))["loss"])
    scaler.scale(losses[-1]).backward()
    scaler.step(optimizer)
    scaler.update()
    optimizer.zero_grad()
    if "checks_its_loss" in sys.argv and step > 900:
        assert losses[-1] != losses[-2]
    if "hangs" in sys.argv and step == 8:
        time.sleep(1000)
    if step % 1000 == 0:
        with torch.set_grad_enabled("forgets_no_grad" in sys.argv):
            for _ in range(25):
                bare.eval()(torch.randn(4, 1, 8))
        torch.save(bare.train().state_dict(), "checkpoint.pt")
