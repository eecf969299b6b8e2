"""Whether `stepbench profile` names a planted cause and its line, and whether gains are what they claim."""

import json
import os
import re
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

from sweeps import ROOT, table

SCRIPT = Path(__file__).with_name("planted_causes.py")
CAUSES = {
    "rereading": ("loader", "torchgeo/torchgeo#1754"),
    "collating": ("loader", "huggingface/transformers#19822"),
    "slow_disk": ("loader", "fundamentalvision/Deformable-DETR#40"),
    "restarts": ("epochs", "boreshkinai/delta-interpolator#3"),
    "metric": ("python", "Lightning-AI/pytorch-lightning#3050"),
    "histograms": ("python", "deepmodeling/deepmd-kit#996"),
    "evaluation": ("evaluation", "thuml/Time-Series-Library#324"),
    "saving": ("saving", "deepchem/deepchem#458"),
    "optimiser": ("optimiser", "deepmodeling/deepmd-kit#4463"),
    "threads": ("threads", "edbeeching/godot_rl_agents#266"),
    "collecting": ("garbage", "huggingface/peft#2894"),
    "garbage": ("garbage", "deepspeedai/DeepSpeed#8451"),
    "anomaly": ("anomaly_detection", "yenchenlin/nerf-pytorch#42"),
    "recompiling": ("compiling", "pytorch/pytorch#97783"),
    "hooks": ("growth", "facebookresearch/fairscale#1143"),
    "nothing": (None, ""),
}
"""Each planted cause has the finding that is right, and the report on GitHub that it is rebuilt from."""


def printed_by(*command, **env):
    started = time.monotonic()
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | env)
    return done.stdout, time.monotonic() - started


def own_rate(*command):
    return statistics.harmonic_mean(map(float, re.findall(r"ips: (.*)", printed_by(*command)[0])))


def chosen_causes():
    """`CASE=word` takes the causes with that word in their name."""
    shutil.copy(SCRIPT, ".")
    return [each for each in CAUSES if os.environ.get("CASE", "") in each]


def bench_planted_causes():
    lines = SCRIPT.read_text().splitlines()
    for planted in chosen_causes():
        cause, command = CAUSES[planted][0], ["python", SCRIPT.name, planted]
        line = next((number for number, text in enumerate(lines, 1) if text.endswith(f"# {planted}")), None)
        text, seconds = printed_by(sys.executable, "-m", "stepbench", "profile", "--json", "--", *command)
        if not (found := json.loads(text)["findings"]):
            yield f"{planted}: no finding, {'wrong' if cause else 'right'}, in {seconds:.0f} s"
            continue
        first = found[0]
        truths = [own_rate(*command, "mended") / own_rate(*command) for _ in range(2)]
        is_right = (first["cause"], first["line"]) == (cause, line)
        yield (
            f"{planted}: {first['cause']} at line {first['line']}, {'right' if is_right else 'wrong'}, in "
            f"{seconds:.0f} s; a gain of {first['gain'] or 0:.2f}x against {truths[0]:.2f}x and "
            f"{truths[1]:.2f}x; further findings: {[each['cause'] for each in found[1:]]}"
        )


def bench_peers_on_planted_causes():
    """It needs `train-doctor` and `traceml` on the path. Their first findings are judged by reading."""
    for planted in chosen_causes():
        text, seconds = printed_by("train-doctor", "profile", "--json", "--", "python", SCRIPT.name, planted)
        titles = [each["title"] for each in json.loads(text)["findings"]]
        yield f"{planted}: train-doctor, in {seconds:.0f} s: {titles[:1]}"
        text, seconds = printed_by("traceml", "run", SCRIPT.name, "--args", planted, TRACEML="1")
        yield f"{planted}: TraceML, in {seconds:.0f} s: {re.findall(r'(?:Verdict|Why): (.*?)  ', text)}"


def bench_applied_gain():
    """It tunes the README's example, and then sets whole runs under `apply` against plain ones."""
    shutil.copy(ROOT / "examples/train.py", ".")
    ours, command = [sys.executable, "-m", "stepbench"], ["python", "train.py"]
    said, seconds = printed_by(*ours, "tune", "--budget=4m", "--", *command)
    if not (winner := next((row for row in table("summary") if row["recommended"] == "true"), None)):
        yield f"no winner in {seconds:.0f} s:\n{said}"
        return
    applying = [*ours, "apply", "results/best/tune.yaml", "--", *command]
    gains = sorted(own_rate(*applying) / own_rate(*command) for _ in range(3))
    yield f"240 s took {seconds:.0f} s, and found {winner['point']} at {float(winner['speedup']):.2f}x"
    yield f"under apply, the script's own clock shows {', '.join(f'{each:.2f}x' for each in gains)}"
