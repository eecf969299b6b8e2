"""A training with one cause of slowness, rebuilt from a public report: `planted_causes.py CAUSE [mended]`.

A line that ends in `# CAUSE` is the one to blame. bench_profile.py names the reports.
"""

import collections
import contextlib
import gc
import os
import sys
import time

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

CASE = sys.argv[1]
CAUSE = "" if "mended" in sys.argv else CASE
STEPS, BATCH = {"hooks": 1500, "garbage": 600}.get(CASE, 400), 16
EPOCHS = 8 if CASE == "restarts" else 1
torch.manual_seed(0)
torch.set_num_threads(16 if CAUSE == "threads" else 2 if CASE == "threads" else 1)
torch.autograd.set_detect_anomaly(CAUSE == "anomaly")  # anomaly
np.savez("rows.npz", rows=np.ones((32, 8, 256), np.float32))
ROWS = np.load("rows.npz")["rows"]


class Rows(Dataset):
    def __len__(self):
        return STEPS * BATCH // EPOCHS

    def __getitem__(self, number):
        rows = ROWS
        if CAUSE == "rereading":
            rows = np.load("rows.npz")["rows"]  # rereading
        if CAUSE == "slow_disk":
            time.sleep(0.002)  # slow_disk
        return rows[number % len(rows)]


def collate(rows):
    if CAUSE == "collating":
        return torch.tensor(rows * 2)[:BATCH]  # collating
    return torch.from_numpy(np.stack(rows))


def open_the_store(worker):
    time.sleep(0.5 * (CASE == "restarts"))  # restarts


def accuracy(output):
    return sum(float(each.max()) > 0 for each in output.detach().view(-1, 8))  # metric


def evaluate():
    model.eval()
    with torch.no_grad():
        for _ in range(1500):
            model(torch.ones(1, 8, 256))
    model.train()


def slowly(graph, inputs):
    """Stands in for Inductor, which takes much longer."""
    time.sleep(0.5)
    return graph


model = nn.Sequential(nn.Linear(256, 512), nn.GELU(), nn.Linear(512, 512), nn.GELU(), nn.Linear(512, 128))
if CASE in ("optimiser", "anomaly"):
    model.extend(nn.Linear(128, 128) for _ in range(20))
optimizer = torch.optim.AdamW(model.parameters(), 1e-5, fused=CAUSE != "optimiser")
forward = model
if CASE == "recompiling":
    forward = torch.compile(model, backend=slowly, dynamic=CAUSE != "recompiling")
workers = int(CASE in ("slow_disk", "restarts"))
options = dict(worker_init_fn=open_the_store, persistent_workers=CAUSE != "restarts") if workers else {}
loader = DataLoader(Rows(), BATCH, collate_fn=collate, num_workers=workers, **options)
index = [{"spans": [each]} for each in range(200_000 if CASE == "garbage" else 0)]
recent = collections.deque(maxlen=4)
if CASE == "garbage" and not CAUSE:
    gc.disable()
traced = contextlib.nullcontext
if "TRACEML" in os.environ:  # It sees a plain loop only where that is marked.
    import traceml_ai

    traceml_ai.init(mode="auto")
    traced = traceml_ai.trace_step

for step, batch in enumerate((batch for _ in range(EPOCHS) for batch in loader), 1):
    with traced(model):
        batch = batch[:, : 2 + step // 60] if CASE == "recompiling" else batch
        output = forward(batch)  # recompiling
        if CAUSE == "hooks":
            for weight in model.parameters():
                weight.register_hook(torch.Tensor.detach)
        output.square().mean().backward()  # hooks
        optimizer.step()  # optimiser
        optimizer.zero_grad()
        if CASE == "garbage":
            recent.append([[each] for each in range(15_000)])  # garbage
        if CAUSE == "collecting" and step % 10 == 0:
            gc.collect()  # collecting
        if CAUSE == "metric":
            accuracy(output)
        if CAUSE == "histograms":
            [np.histogram(each.detach().numpy(), 64) for each in model.parameters()]  # histograms
        if CAUSE == "evaluation" and step % 100 == 0:
            evaluate()  # evaluation
        if CAUSE == "saving" and step % 5 == 0:
            torch.save([model.state_dict(), optimizer.state_dict(), torch.ones(2**22)], "saved.pt")  # saving
    if step == 5:  # Start-up is left out, with the first compilation.
        started = time.perf_counter()
print(f"ips: {(STEPS - 5) / (time.perf_counter() - started)}")
