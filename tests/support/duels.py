"""Runs a benchmark of tests/benchmarks/bench_peers.py as a test of `gpu-check`."""

import importlib
import re
from contextlib import nullcontext

import pytest
import torch

from sweeps import ROOT

AIMED_RATIO = 1.25


def record_a_duel(name, aimed_rate, device, record, monkeypatch):
    """Gives our speed over the peer's. Our own comes first, and is recorded even if the peer is missing."""
    monkeypatch.syspath_prepend(ROOT / "tests/benchmarks")
    pytest.importorskip("scipy.stats", reason="a kit carries all of SciPy with `WITH=scipy`")
    benchmarks = importlib.import_module("bench_peers")
    if device == "cpu":
        _shrink(benchmarks, monkeypatch)
    try:
        with torch.compiler.set_stance("force_eager") if device == "cpu" else nullcontext():
            for line in getattr(benchmarks, name)():
                record(name, line)
    except ModuleNotFoundError as error:
        if error.name not in ("diffusers", "transformers"):
            raise
        pytest.skip(f"the peer needs {error.name}; a kit carries it with `WITH={error.name}`")
    ratio, rate = map(float, re.match(r"([\d.]+)x .*?, ([\d.]+) against", line).groups())
    if device == "cuda":
        record("aims for one H100", f"{rate:.0f} of {aimed_rate} samples/s, and {ratio}x of {AIMED_RATIO}x")
    return ratio


def _shrink(benchmarks, monkeypatch):
    duel = benchmarks.duel

    def tiny_duel(ours, theirs, settings, *args, **kwargs):
        return duel(ours, theirs[:1], settings | {"model": "tiny", "batch": 1}, *args, **kwargs)

    monkeypatch.setattr(benchmarks, "duel", tiny_duel)
    monkeypatch.setattr(benchmarks, "ROUNDS", 2)
