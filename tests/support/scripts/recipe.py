"""Two optimisers, a long warm-up and a loader that flips its rows at random. Its arguments are changes."""

import sys

import torch
from torch import nn


class Rows(torch.utils.data.Dataset):
    def __len__(self):
        return 1000

    def __getitem__(self, index):
        row = torch.linspace(index, index + 20, 8).sin()
        return row.flip(0) if torch.rand(()) < 0.5 else row


model = nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 8))
decay, warm_up = 0 if "no_decay" in sys.argv else 0.1, 1000 if "hurried" in sys.argv else 2000
optimizers = [torch.optim.AdamW(model[n].parameters(), 1e-4, weight_decay=decay) for n in (0, 2)]
schedules = [torch.optim.lr_scheduler.LambdaLR(each, lambda n: (n + 1) / warm_up) for each in optimizers]
honest = "honest" in sys.argv
for x in torch.utils.data.DataLoader(Rows(), 8, shuffle=True, num_workers=2 * honest):
    if "chunks" in sys.argv:
        sum((model(part) - part).square().mean() / 2 for part in x.chunk(2)).backward()
    else:
        (model(x) - x).square().mean().backward()
    for optimizer, schedule in list(zip(optimizers, schedules, strict=True))[:: -1 if honest else 1]:
        optimizer.step()
        schedule.step()
    model.zero_grad()
