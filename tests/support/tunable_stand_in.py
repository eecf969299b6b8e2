"""A stand-in for TunableOp, which needs a GPU. Importing `Task` from here installs it."""

import csv
import os
import types
from pathlib import Path

import torch

from stepbench.backends.cpu import Cpu
from stepbench.workloads.dit.task import Task as DiT

state = {"enabled": False, "tuning": True, "results": []}


def read_file(name):
    rows = list(csv.reader(Path(name).read_text().splitlines()))
    if valid := ["Validator", "PT_VERSION", os.environ.get("STAND_IN_VERSION", "1")] in rows:
        state["results"] = [row for row in rows if row[0] != "Validator"]
    return valid


class Task(DiT):
    def after_step(self, model):
        if state["enabled"] and state["tuning"]:
            state["results"] = [
                ("GemmTunableOp_float_TN", "tn_64_8_256", f"Gemm_Rocblas_{os.getpid()}", 0.02)
            ]
        print("solutions", [result[2] for result in state["results"]])


torch.cuda.tunable = types.SimpleNamespace(
    enable=lambda on: state.update(enabled=on),
    is_enabled=lambda: state["enabled"],
    tuning_enable=lambda on: state.update(tuning=on),
    set_filename=lambda name: None,
    get_results=lambda: state["results"],
    get_validators=lambda: [("PT_VERSION", "1")],
    read_file=read_file,
)
Cpu.has_tunable_op = True
