import shutil
from pathlib import Path

import pytest

from stepbench.errors import InputError
from stepbench.hardware import machine
from stepbench.plan import code
from stepbench.programs.matching import key
from stepbench.records import Machine
from sweeps import plan_config, plan_experiment, shell

H100 = Machine("Test CPU", 1, ["NVIDIA H100"] * 2, "nvidia", "570.1")


def point_id(workload="bert", **experiment):
    return next(iter(plan_experiment(workload, **experiment).points))


def test_a_setting_that_a_later_release_adds_changes_no_key_at_its_default():
    plan = plan_experiment(matrix={"sharding": ["none", "fsdp"]})
    usual, sharded = plan.points.values()
    before = key(plan, usual)
    del usual.settings["sharding"]
    assert key(plan, usual) == before != key(plan, sharded)


@pytest.mark.parametrize(
    "change", [{"batch": 3}, {"seed": -1}, {"steps": 9}, {"compile": True}, {"env": {"A": 1}}]
)
def test_work_and_switches_make_a_new_run(change):
    assert point_id(settings=change) != point_id()


@pytest.mark.parametrize(
    "same", [{"timeout": 5}, {"profile_steps": [1, 2]}, {"global_batch": 8}, {"device": "cpu"}]
)
def test_controls_and_other_spellings_do_not(same):
    assert point_id(settings=same) == point_id()


def test_the_experiments_name_is_no_part_of_it_but_the_tag_is():
    def ids(name, tag=""):
        return list(plan_config({"experiments": {name: {"workload": "bert"}}}, tag=tag).jobs)

    assert ids("one") == ids("two") != ids("one", tag="again")


def test_hardware_software_and_tuning_variables_make_a_new_run(monkeypatch):
    ids = [point_id(), point_id(machine=Machine("Other CPU", 1)), point_id(machine=Machine("Test CPU", 2))]
    script = point_id("command", settings=shell("true"))
    monkeypatch.setattr(code, "version", lambda package: "0.0")
    ids.append(point_id())
    assert point_id("command", settings=shell("true")) == script
    monkeypatch.setenv("NCCL_ALGO", "Tree")
    ids.append(point_id())
    assert len(set(ids)) == len(ids)
    monkeypatch.setenv("TORCH_HOME", "/elsewhere")
    monkeypatch.setenv("EDITOR", "ed")
    assert point_id() == ids[-1]


def test_a_new_driver_makes_new_runs_on_the_gpu_alone():
    newer = Machine("Test CPU", 1, H100.gpus, "nvidia", "580.1")
    for device, same in (("cuda", False), ("cpu", True)):
        ids = [point_id(settings={"device": device}, machine=each) for each in (H100, newer)]
        assert (ids[0] == ids[1]) is same


@pytest.mark.parametrize("edited", ["train.py", "lib/model.py"])
def test_editing_a_script_or_a_source_makes_a_new_run(edited):
    Path("lib").mkdir()
    for name in ("train.py", "lib/model.py"):
        Path(name).write_text("a = 1")
    settings = {"command": ["python", "train.py"], "metric": "(.)", "sources": "lib/**"}
    before = point_id("command", settings=settings)
    Path(edited).write_text("a = 2")
    assert point_id("command", settings=settings) != before


def test_data_counts_by_content_and_not_by_name_or_place():
    def with_data(name, path):
        return point_id(datasets={name: {"kind": "text", "path": path}}, settings={"data": name})

    Path("here").mkdir()
    Path("here/a.txt").write_text("Some text.")
    shutil.copytree("here", "there")
    assert with_data("one", "here") == with_data("two", "there")
    Path("there/a.txt").write_text("Same size.")
    assert with_data("one", "here") != with_data("one", "there")


def test_a_gpu_that_torch_cannot_use_is_an_error_and_never_a_cpu_run(monkeypatch):
    monkeypatch.setattr(machine, "torch_vendor", lambda: None)
    with pytest.raises(InputError, match=r"has a GPU .* cannot use"):
        point_id(machine=H100)
    monkeypatch.setattr(machine, "torch_vendor", lambda: "nvidia")
    assert next(iter(plan_experiment(machine=H100).points.values())).settings["device"] == "cuda"
