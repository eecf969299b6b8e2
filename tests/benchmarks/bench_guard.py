"""What the guard on files costs a loader and a save.

The same program is started with and without the guard. The two stay alive and take short turns, so
that the machine's drift falls on both.
"""

import os
import sys
import threading
from pathlib import Path
from subprocess import Popen

import numpy as np
from PIL import Image

from guarded import run_guarded
from measuring import alternate, ratio

PROGRAM = """
import contextlib, itertools, os, shutil, sys, time
from pathlib import Path
import numpy as np, PIL.Image, safetensors.torch, soundfile, torch
from stepbench.worker import guard_client

torch.set_num_threads(1)
READERS = {
    "png": lambda path: np.array(PIL.Image.open(path)),
    "npy": np.load,
    "flac": lambda path: soundfile.read(path, dtype="float32")[0],
    "bin": lambda path: np.frombuffer(bytearray(Path(path).read_bytes()), np.uint8),
}

class Files(torch.utils.data.Dataset):
    def __init__(self, kind):
        self.paths, self.read = sorted(map(str, Path("data").glob(f"*/*.{kind}"))), READERS[kind]
    def __len__(self):
        return len(self.paths)
    def __getitem__(self, place):
        return torch.from_numpy(self.read(self.paths[place])).float(), place

def load(kind, workers):
    if (kind, workers) not in loaders:
        loaders[kind, workers] = torch.utils.data.DataLoader(
            Files(kind), 64, True, num_workers=int(workers), persistent_workers=workers != "0"
        )
    for _ in loaders[kind, workers]:
        pass

def save(how, mb):
    tensors = states.setdefault(mb, None) or {str(n): torch.ones(int(mb) * 2**14) for n in range(16)}
    states[mb], folder = tensors, f"out-{sys.argv[1]}/checkpoint-{(step := next(steps))}"
    os.makedirs(folder)
    (torch.save if how == "torch" else safetensors.torch.save_file)(tensors, f"{folder}/weights")
    shutil.rmtree(f"out-{sys.argv[1]}/checkpoint-{step - 1}", ignore_errors=True)

loaders, states, steps = {}, {}, itertools.count()
guard_client.ask(guard_client.TRAINING_BEGINS)
with open(f"{sys.argv[1]}.orders") as orders, open(f"{sys.argv[1]}.times", "w") as times:
    for line in orders:
        work, *arguments = line.split()
        started = time.perf_counter()
        globals()[work](*arguments)
        print(time.perf_counter() - started, file=times, flush=True)
"""
FILES = 1024
LOADS = {
    "32x32 PNG": "png 0",
    "32x32 PNG, 1 worker": "png 1",
    "3 KB .npy": "npy 0",
    "0.25 s FLAC, opened by libsndfile": "flac 0",
    "3 KB of raw bytes": "bin 0",
}


class Side:
    def __init__(self, name):
        for pipe in ("orders", "times"):
            os.mkfifo(f"{name}.{pipe}")
        argv = [sys.executable, "-c", PROGRAM, name]
        if name == "alone":
            self.wait = Popen(argv).wait
        else:
            options = {"takes_short_cuts": name == "guarded"}
            (thread := threading.Thread(target=run_guarded, args=(argv,), kwargs=options)).start()
            self.wait = thread.join
        self.orders, self.times = Path(f"{name}.orders").open("w"), Path(f"{name}.times").open()  # noqa: SIM115

    def timing(self, order):
        def seconds():
            print(order, file=self.orders, flush=True)
            return float(self.times.readline())

        return seconds


def bench_guard():
    import soundfile

    chance = np.random.default_rng(0)
    for number in range(FILES):
        (stem := Path(f"data/{number % 32}/{number}")).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels := chance.integers(0, 255, (32, 32, 3), np.uint8)).save(f"{stem}.png")
        np.save(stem, pixels)
        pixels.tofile(f"{stem}.bin")
        soundfile.write(f"{stem}.flac", chance.uniform(-1, 1, 4000), 16000)
    sides = alone, guarded, without_compiler = [
        Side(name) for name in ("alone", "guarded", "without_compiler")
    ]
    for name, order in LOADS.items():
        ours, theirs = alternate(guarded.timing(f"load {order}"), alone.timing(f"load {order}"), 80)
        each_us = np.median(theirs) / FILES * 1e6
        yield f"{name}, {each_us:.0f} us a file: {ratio(ours, theirs)} the time (target: 1.02x)"
    ours, theirs = alternate(without_compiler.timing("load png 0"), alone.timing("load png 0"), 10)
    yield f"32x32 PNG, without a C compiler: {ratio(ours, theirs)} the time"
    for order in ("torch 256", "safetensors 256", "torch 1"):
        ours, theirs = alternate(guarded.timing(f"save {order}"), alone.timing(f"save {order}"), 40)
        yield f"{order} MiB saved, {np.median(theirs) * 1000:.1f} ms: {ratio(ours, theirs)} the time"
    for side in sides:
        side.orders.close()
        side.wait()
