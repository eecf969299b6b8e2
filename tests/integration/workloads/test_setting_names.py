"""A setting may have any name, or is refused by that name."""

import functools
import json
import os
from pathlib import Path

import pytest
from accelerate import Accelerator
from pydantic import BaseModel

import engines
from stepbench import Workload, workloads
from stepbench.errors import InputError
from stepbench.settings.spec import role
from stepbench.training.trainer import Trainer
from stepbench.worker.context import Context
from stepbench.workloads.own import OwnWorkload
from sweeps import SUPPORT, plan_experiment, run_job, settings_of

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
FREE = [name for name in ATTRIBUTES if name not in PYDANTICS] + ["features", "values", "ranks", "role"]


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
    assert engines.described(trainer).work.samples
    assert getattr(trainer.workload.settings, name) == 7
    assert role(mine.Settings, name) == "shape"


@pytest.mark.parametrize("name", FREE)
def test_without_a_default_it_must_be_given(name):
    with pytest.raises(InputError, match=f"'{name}' is missing"):
        plan(f"{name}: int")


def test_a_rank_runs_with_all_those_names_at_once(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(SUPPORT), prepend=os.pathsep)
    planned = plan(*(f"{name}: int = 3" for name in FREE), settings={"warmup_steps": 1, "steps": 1})
    result = run_job(planned).result
    assert result.status == "ok", result.reason


@pytest.mark.parametrize("declaration", ["int = 3", "str = 'a.json'", "dict = {}", "int"])
@pytest.mark.parametrize("name", PYDANTICS)
def test_pydantics_own_names_are_refused_with_their_place(name, declaration):
    with pytest.raises(InputError, match=rf"mine\.py:[56]: a setting cannot be called '{name}'"):
        plan(f"{name}: {declaration}")


@functools.cache
def usual_point():
    (point,) = plan("pass").points.values()
    return point


@pytest.mark.parametrize("name", Workload.Settings.model_fields)
def test_a_class_may_take_the_name_of_any_setting_of_ours(name):
    theirs = "CartPole" if name == "env" else {"a": 1}
    usual = usual_point()
    (point,) = plan(f"{name}: {type(theirs).__name__} = {theirs!r}").points.values()
    assert (point.settings[name], point.own_settings[name]) == (theirs, "shape")
    assert json.dumps(list(map(point.ours, usual.settings))) == json.dumps(list(usual.settings.values()))
    assert (point.ranks, point.timeout_s, point.env) == (usual.ranks, usual.timeout_s, usual.env)


@pytest.mark.parametrize("line", ["commit: str = 'abc'", "python: str = '3.9'", "writes: list[str] = ['/']"])
def test_a_class_does_not_choose_its_own_code_or_what_it_may_change(line):
    (point,) = plan(line).points.values()
    assert (point.checkout, point.interpreter, point.writes) == (None, None, [])


def test_a_rank_runs_a_class_that_has_taken_our_names_and_says_so(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(SUPPORT), prepend=os.pathsep)
    lines = ["env: str = 'CartPole'", "precision: str = '16-mixed'", "device: dict = {}", "phase: str = 'x'"]
    result = run_job(plan(*lines, settings={"warmup_steps": 1, "steps": 1})).result
    assert result.status == "ok", result.reason
    assert (
        "the class's `precision` is not stepbench's setting of that name, which stays `fp32`"
        in result.warnings
    )


def test_a_built_in_setting_may_get_other_choices_and_another_default():
    planned = plan("optimizer: str = 'muon'", "lr: int = 1", "betas: list[float] = [0.5, 0.5]")
    assert settings_of(planned)[0]["optimizer"] == "muon"


@pytest.mark.parametrize("name", [*dir(Command), "register", "self"])
def test_a_commands_placeholder_may_have_any_name(name):
    settings = {"command": ["train", f"{{{name}}}"], "metric": "(.)"}
    planned = plan_experiment("command", settings=settings, matrix={name: ["a", "b"]})
    assert [point.argv for point in planned.points.values()] == [["train", "a"], ["train", "b"]]
