"""Whole trainings with planted costs. The arguments are the plain step in ms, and then any habits."""

import random
import sys
import time

import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

STEP_S, HABITS, STEPS = int(sys.argv[1]) / 1000, sys.argv[2:], 1000


class Net(nn.Linear):
    def forward(self, x):
        time.sleep(STEP_S * x.shape[1])
        return super().forward(x)


class Rows(Dataset):
    def __len__(self):
        return 4 * STEPS

    def __getitem__(self, row):
        time.sleep(2 * ("shards" in HABITS and row % 800 == 799))
        return torch.ones(3 if "curriculum" in HABITS and row >= 4 * 300 else 1, 8)


class Preconditioned(torch.optim.SGD):
    def step(self):
        time.sleep(2 * ("preconditioner" in HABITS and step % 200 == 0))
        return super().step()


model, chance = Net(8, 2), random.Random(0)
optimizer, started = Preconditioned(model.parameters()), time.perf_counter()
for step, x in enumerate(DataLoader(Rows(), 4), 1):
    model(x).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
    if "evaluation_with_gradients" in HABITS and step % 250 == 0:
        [model.eval()(x) for _ in range(150)]
        model.train()
    if "slow_metric" in HABITS and step % 300 == 0:
        with torch.no_grad():
            model.eval()(x)
        time.sleep(3)
        model.train()
    if "save_and_copy" in HABITS and step % 400 == 0:
        torch.save(model.state_dict(), "checkpoint.pt")
        time.sleep(4)
    time.sleep(0.03 * ("logging" in HABITS and step % 3 == 0))
    time.sleep(0.5 * ("random_stalls" in HABITS and chance.random() < 0.02))
    time.sleep(0.02 * ("two_periods" in HABITS) * (5 * (step % 20 == 0) + 75 * (step % 333 == 0)))
    time.sleep(5 * ("sampling_once" in HABITS and step == 600))
print(f"ips: {4 * STEPS / (time.perf_counter() - started):.1f}")
