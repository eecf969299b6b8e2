"""A setting may have any name, or is refused by that name."""

import os
import re
from pathlib import Path

import pytest
from accelerate import Accelerator
from pydantic import BaseModel

import engines
from stepbench import Workload, workloads
from stepbench.errors import InputError
from stepbench.records import RankReport
from stepbench.settings.names import hooks
from stepbench.training.context import Context
from stepbench.training.trainer import Trainer
from stepbench.workloads.own import OwnWorkload
from sweeps import TESTS, plan_experiment, run_job, settings_of

SOURCE = """from stepbench import Workload
from tasks import Small

class Mine(Small):
    class Base(Workload.Settings):
        {lines}

    class Settings(Base):
        pass
"""
Command = workloads.settings_class("command")
# `register` is the metaclass's, which `dir` leaves out. With an underscore, a name is no setting.
ATTRIBUTES = [name for name in [*dir(Workload.Settings), "register"] if not name.startswith("_")]
PYDANTICS = [name for name in dir(BaseModel) if name.startswith("model_")]
LEFT_FREE = ["commit", "python", "writes", "sharding", "replicas", "gather_dtype"]
FREE = [name for name in ATTRIBUTES if name not in PYDANTICS]


def plan(*lines, **experiment):
    Path("mine.py").write_text(SOURCE.format(lines="\n        ".join(lines)))
    return plan_experiment("mine.py:Mine", **experiment)


@pytest.mark.filterwarnings("error:Field name")
@pytest.mark.parametrize("name", FREE)
def test_a_setting_named_like_an_attribute_is_planned_and_trained(name):
    variants = {"default": {}, "given": {name: 5, "compile": "reduce-overhead"}}
    planned = plan(f"{name}: int = 3", variants=variants, profile="torch")
    assert [settings[name] for settings in settings_of(planned)] == [3, 5]

    mine = OwnWorkload.named("mine.py:Mine", Path()).load()
    settings = mine.Settings(device="cpu", lr_schedule="linear", allreduce_dtype="bf16", **{name: 7})
    trainer = Trainer(mine(settings, Context(0, 1, engines.CPU, None)), Accelerator(cpu=True))
    trainer.describe(RankReport(0))
    assert getattr(trainer.settings, name) == 7
    assert mine.Settings.role(name) == "shape"


@pytest.mark.parametrize("name", FREE)
def test_without_a_default_it_must_be_given(name):
    with pytest.raises(InputError, match=f"'{name}' is missing"):
        plan(f"{name}: int")


def test_a_rank_runs_with_all_those_names_at_once(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(TESTS), prepend=os.pathsep)
    planned = plan(*(f"{name}: int = 3" for name in FREE), settings={"warmup_steps": 1, "steps": 1})
    result = run_job(planned).result
    assert result.status == "ok", result.reason


@pytest.mark.parametrize("declaration", ["int = 3", "str = 'a.json'", "dict = {}", "int"])
@pytest.mark.parametrize("name", PYDANTICS)
def test_pydantics_own_names_are_refused_with_their_place(name, declaration):
    with pytest.raises(InputError, match=rf"mine\.py:[56]: a setting cannot be called '{name}'"):
        plan(f"{name}: {declaration}")


@pytest.mark.parametrize("name", LEFT_FREE)
def test_a_name_that_the_first_release_left_free_stays_the_classs_own(name):
    (point,) = plan(f"{name}: dict = {{}}").points.values()
    assert (point.settings[name], point.checkout, point.interpreter) == ({}, None, None)


@pytest.mark.parametrize("name", [name for name in Workload.Settings.model_fields if name not in LEFT_FREE])
def test_a_built_in_setting_cannot_be_given_another_kind_of_value(name):
    declaration = "str = 'CartPole'" if name == "env" else "dict = {}"
    with pytest.raises(InputError, match=re.escape(f"mine.py:4: '{name}' is a setting of stepbench's")):
        plan(f"{name}: {declaration}")


def test_a_built_in_setting_may_get_other_choices_and_another_default():
    planned = plan("optimizer: str = 'muon'", "lr: int = 1", "betas: list[float] = [0.5, 0.5]")
    assert settings_of(planned)[0]["optimizer"] == "muon"


def test_an_overridden_hook_still_acts_beside_a_setting_of_its_name():
    class Released(Workload.Settings):
        packages = ("scipy",)

        def environment(self):
            return super().environment() | {"MINE": "1"}

    class Later(Released):
        environment: str = "CartPole"
        packages: int = 2

    for settings in (Released(), Later()):
        assert hooks(settings).environment() == {"MINE": "1"}
        assert hooks(settings).distributions() == ("torch", "scipy")
    assert (Later().environment, Later().packages) == ("CartPole", 2)


@pytest.mark.parametrize("name", [*dir(Command), "register", "self"])
def test_a_commands_placeholder_may_have_any_name(name):
    settings = {"command": ["train", f"{{{name}}}"], "metric": "(.)"}
    planned = plan_experiment("command", settings=settings, matrix={name: ["a", "b"]})
    assert [point.program.argv for point in planned.points.values()] == [["train", "a"], ["train", "b"]]
