import os
import subprocess
import sys
from pathlib import Path

from stepbench import switches
from sweeps import SUPPORT

ADDED = """
from stepbench.switches.base import BaseSwitch
from stepbench.switches.trace import verdict


class Saved(BaseSwitch):
    name = "saved"
    choices = ("kept", "copied", "offloaded")
    default = "kept"
    description = "what becomes of activations"
    copies = 0

    def check(self, value, setup):
        if value != "kept" and setup.settings["activation_checkpointing"]:
            raise ValueError("saved: nothing is left to save")

    def variables(self, value):
        return {"SAVED": value}

    def refusal(self, value, device):
        return "it is on the host already" if value == "offloaded" and device.type == "cpu" else None

    def apply_to_step(self, value, options):
        from torch.autograd.graph import saved_tensors_hooks

        if value == "copied":
            options.around_forward.append(lambda _: saved_tensors_hooks(self.copy, lambda kept: kept))

    def copy(self, tensor):
        self.copies += 1
        return tensor.clone()

    def evidence(self, value, setup, seen):
        return verdict(self.copies > 0, "copies were made") if value == "copied" else None
"""
USES = """
import sys

import pytest

from stepbench import switches

switches.__path__.append("added")

from stepbench.errors import InputError, Unsupported
from sweeps import plan_experiment

(point,) = plan_experiment(settings={"saved": "COPIED"}).points.values()
assert (point.settings["saved"], point.env["SAVED"]) == ("copied", "copied")
for settings, message in [
    ({"saved": "copid"}, "did you mean 'copied'"),
    ({"saved": "copied", "activation_checkpointing": True}, "nothing is left to save"),
]:
    with pytest.raises(InputError, match=message):
        plan_experiment(settings=settings)
assert "torch" not in sys.modules

import engines
from stepbench.settings.spec import role
from tasks import Small

assert role(Small.Settings, "saved") == "switch"
with pytest.raises(Unsupported, match="saved: it is on the host already"):
    engines.trainer(Small, saved="offloaded")
report = engines.described(engines.trainer(Small, saved="copied", precision="bf16"))
assert report.evidence["saved"].state == report.evidence["precision"].state == "acted"
"""


def test_a_new_switch_is_one_file_and_is_planned_without_torch():
    Path("added").mkdir()
    Path("added/saved.py").write_text(ADDED)
    env = os.environ | {"PYTHONPATH": os.pathsep.join([str(SUPPORT), os.environ.get("PYTHONPATH", "")])}
    done = subprocess.run([sys.executable, "-c", USES], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_no_two_switches_share_a_name():
    assert len({switch.name for switch in switches.every()}) == len(switches.every())
