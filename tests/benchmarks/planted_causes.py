"""A training with one planted cause of slowness: `python planted_causes.py CAUSE [mended]`.

A line that ends in `# CAUSE` is the one to blame.
"""

import logging
import queue
import sys
import threading
import time

import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

CAUSE = "" if "mended" in sys.argv else sys.argv[1]
STEPS, BATCH = 400, 16
torch.manual_seed(0)
torch.set_num_threads(16 if CAUSE == "threads" else 1)


class Rows(Dataset):
    def __len__(self):
        return STEPS * BATCH

    def __getitem__(self, number):
        row = torch.randn(8, 256)
        if CAUSE == "decoding":
            sum(each * each for each in range(12_000))  # decoding
        if CAUSE == "slow_disk":
            time.sleep(0.002)  # slow_disk
        return row


class SlowLink(logging.Handler):
    def emit(self, record):
        time.sleep(0.008)  # logging


def read_ahead(batches):
    def read():
        for batch in batches:
            time.sleep(0.03 * (CAUSE == "prefetching"))  # prefetching
            ready.put(batch)
        ready.put(None)

    ready = queue.Queue(4)
    threading.Thread(target=read, daemon=True).start()
    while (batch := ready.get()) is not None:
        yield batch


def accuracy(output):
    return sum(float(each.max()) > 0 for each in output.detach().view(-1, 8))  # metric


def evaluate():
    model.eval()
    with torch.no_grad():
        for _ in range(150):
            model(torch.randn(BATCH, 8, 256))
    model.train()


class SlowToSave:
    def __reduce__(self):
        time.sleep(0.8)
        return int, ()


model = nn.Sequential(nn.Linear(256, 512), nn.GELU(), nn.Linear(512, 512), nn.GELU(), nn.Linear(512, 128))
if sys.argv[1] == "optimiser":
    model.extend(nn.Linear(128, 128) for _ in range(40))
optimizer = torch.optim.AdamW(model.parameters(), 1e-5, fused=CAUSE != "optimiser")
batches = DataLoader(Rows(), BATCH, num_workers=int(sys.argv[1] == "slow_disk"))
log = logging.Logger("training")
log.addHandler(SlowLink())
started = time.perf_counter()
for step, batch in enumerate(read_ahead(batches) if sys.argv[1] == "prefetching" else batches, 1):
    output = model(batch)
    output.square().mean().backward()
    optimizer.step()  # optimiser
    optimizer.zero_grad()
    if CAUSE == "metric":
        accuracy(output)
    if CAUSE == "logging":
        log.warning("step %d", step)
    if CAUSE == "evaluation" and step % 100 == 0:
        evaluate()  # evaluation
    if CAUSE == "saving" and step % 100 == 0:
        torch.save(SlowToSave(), "/dev/null")  # saving
    if CAUSE == "upload" and step % 50 == 0:
        time.sleep(0.4)  # upload
print(f"ips: {STEPS / (time.perf_counter() - started)}")
