"""What attaching to a script costs it."""

import json
import subprocess
import sys

import numpy as np
from scipy import stats

LOOP = """
import json, sys, time, torch
from torch import nn
from stepbench.worker.attach import hooks, imports, watcher
from stepbench.worker import channel

torch.set_num_threads(1)
layers, heavy_s, squares = int(sys.argv[1]), [0], torch.randn(24, 256, 256)

def work(*_):
    started = time.perf_counter()
    squares @ squares
    heavy_s[0] += time.perf_counter() - started

places = [
    (nn.Module, "__call__"), (torch.autograd, "backward"),
    (torch.utils.data.dataloader._BaseDataLoaderIter, "__next__"), (torch.optim.SGD, "step"),
]
plain_step = torch.optim.SGD.step
bare = [getattr(*place) for place in places[:3]] + [torch.optim.Optimizer.profile_hook_step(plain_step)]
(connection := channel.LauncherChannel(None)).say = lambda what: None
hooks.install(seen := watcher.Watcher(connection, 300), imports.Imports())
seen.on_step = lambda: connection.count(seen.recorder.count)

model = nn.Sequential(*(each for _ in range(layers) for each in (nn.Linear(1, 1), nn.GELU())))
model[0].register_forward_pre_hook(work)
model[0].bias.register_hook(work)
optimizer = torch.optim.SGD(model.parameters(), 1e-3)
hooked = [getattr(*place) for place in places]
rows = iter(torch.utils.data.DataLoader(torch.randn(10**5, 16, 1), 1))

def step_s(functions):
    for place, function in zip(places, functions):
        setattr(*place, function)
    times = []
    for _ in range(3):
        started, heavy_s[0] = time.perf_counter(), 0
        model(next(rows)).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
        times.append((time.perf_counter() - started - heavy_s[0], heavy_s[0]))
    return times[-1]

print(json.dumps([[step_s(each) for each in (hooked, bare)[::way]][::way] for way in (1, -1) * 150]))
"""
"""Products empty the caches in each forward and backward pass. Their own noisy time is taken off."""


def bench_attaching_overhead():
    for layers in (1, 25, 100):
        times = 1000 * np.array(
            json.loads(subprocess.check_output([sys.executable, "-c", LOOP, str(layers)]))
        )
        added = np.sort(times[:, 0, 0] - times[:, 1, 0])
        low, high = stats.binom.interval(0.95, len(added), 0.5)
        yield (
            f"{2 * layers} layers, {np.median(times[:, 1].sum(1)):.0f} ms a step: {np.median(added):.3f} ms "
            "more "
            f"({added[int(low)]:.3f} to {added[int(high)]:.3f}; target: 0.2 ms, which is 1% of 20 ms)"
        )
