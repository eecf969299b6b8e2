"""Runs every `bench_*` function of the `bench_*.py` files here, each in an empty folder.

Usage: python tests/benchmarks/run.py [WORD...]
"""

import contextlib
import importlib
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path.insert(1, str(HERE.parent / "support"))

if __name__ == "__main__":
    from stepbench.hardware.machine import probe, version

    print(f"{probe()}, torch {version('torch')}")
    modules = [importlib.import_module(path.stem) for path in sorted(HERE.glob("bench_*.py"))]
    chosen = {
        name: function
        for module in modules
        for name, function in vars(module).items()
        if name.startswith("bench_") and any(word in name for word in sys.argv[1:] or [""])
    }
    if not chosen:
        sys.exit(f"no benchmark has any of {sys.argv[1:]} in its name")
    for name, function in chosen.items():
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            for line in function():
                print(f"{name.removeprefix('bench_')}: {line}", flush=True)
