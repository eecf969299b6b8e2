"""What attaching to a script costs it."""

import json
import subprocess
import sys

import numpy as np

from measuring import ratio

LOOP = """
import json, sys, time, torch
from torch import nn
from stepbench.attach.stepbench_inside import hooks, line, watcher

torch.set_num_threads(1)
width, layers = map(int, sys.argv[1:])
places = [
    (nn.Module, "__call__"), (torch.autograd, "backward"),
    (torch.utils.data.dataloader._BaseDataLoaderIter, "__next__"), (torch.optim.SGD, "step"),
]
plain_step = torch.optim.SGD.step
bare = [getattr(*place) for place in places[:3]] + [torch.optim.Optimizer.profile_hook_step(plain_step)]
(connection := line.Line(None)).say = lambda what: None
connection._count = (file := open("count", "w")).fileno()
hooks.install(seen := watcher.Watcher(connection), lambda *_: None)
seen.on_step = lambda: connection.count(len(seen.tally.taken))

model = nn.Sequential(*(each for _ in range(layers) for each in (nn.Linear(width, width), nn.GELU())))
optimizer = torch.optim.SGD(model.parameters(), 1e-3)
hooked = [getattr(*place) for place in places]
rows = iter(torch.utils.data.DataLoader(torch.randn(10**5, 16, 1), 1))

def step_s(functions):
    for place, function in zip(places, functions):
        setattr(*place, function)
    times = []
    for _ in range(3):
        started = time.perf_counter()
        model(next(rows).expand(-1, -1, width)).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
        times.append(time.perf_counter() - started)
    return min(times[1:])

print(json.dumps([[step_s(each) for each in (hooked, bare)[::way]][::way] for way in (1, -1) * 150]))
"""


def bench_attaching_overhead():
    for width, layers in ((8, 1), (640, 12), (128, 100)):
        output = subprocess.check_output([sys.executable, "-c", LOOP, str(width), str(layers)])
        hooked, bare = np.array(json.loads(output)).T
        yield (
            f"{2 * layers} layers, {1000 * np.median(bare):.2f} ms a step: "
            f"{1000 * np.median(hooked - bare):.3f} ms more, {ratio(hooked, bare)} (target: 0.2 ms, or 1% of "
            "20 ms)"
        )
