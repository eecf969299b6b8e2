from pathlib import Path

import pytest

from stepbench import backends
from stepbench.errors import InputError
from stepbench.records import Machine
from sweeps import labels, plan_experiment, plan_script, settings_of, shell

H100 = Machine("Test CPU", 16, ["NVIDIA H100 80GB HBM3"], "nvidia", "580", "9.0")
OWN = """
from typing import Literal
from stepbench import Switch, Workload

class Own(Workload):
    class Settings(Workload.Settings):
        width: int = 4
        cached: bool = Switch(True)
        kernel: Literal["a", "b", "c"] = Switch("b")
        tile: int = Switch(8)

    def model(self): ...
    def batches(self): ...
    def loss(self, model, batch): ...
"""


def offered(plan):
    return {label for axis in plan.experiments[0].search.axes for label in axis.labels[1:]}


@pytest.fixture
def emulating(monkeypatch):
    monkeypatch.setattr(backends.of_vendor(None), "emulates", lambda precision: True)


def test_the_first_value_is_the_baselines_and_labels_name_only_the_changes():
    plan = plan_experiment(
        search={"precision": ["bf16", "fp32"], "kit": {"off": {}, "on": {"compile": True}}}
    )
    assert labels(plan) == ["baseline", "kit=on", "precision=fp32", "precision=fp32 kit=on"]
    assert [(each["precision"], each["compile"]) for each in settings_of(plan)][::3] == [
        ("bf16", False),
        ("fp32", True),
    ]
    assert [axis.slow for axis in plan.experiments[0].search.axes] == [[], [1]]


def test_auto_takes_what_a_cpu_offers_and_leaves_the_batch_and_the_matrix_alone(emulating):
    plan = plan_experiment("conformer", search="auto", matrix={"attention": ["auto", "math"]})
    assert offered(plan) == {
        *("compile=blocks", "compile=true", "fused_optimizer=true", "activation_checkpointing=true"),
        "loader_workers=1",
    }
    assert {each["global_batch"] for each in settings_of(plan)} == {8}


def test_auto_on_a_gpu_leaves_out_what_the_settings_rule_out():
    given = {"device": "cuda", "data": "sample", "unpad": True, "devices": 2, "precision": "bf16"}
    crossed = {"blas": ["default"], "attention": ["auto"], "gemm_tuning": [False]}
    found = offered(
        plan_experiment(machine=H100, settings=given, matrix=crossed, search="auto", parity=False)
    )
    assert {"precision=tf32", "precision=fp16", "allreduce_dtype=bf16", "unpad=false"} < found
    assert not found & {"compile=reduce-overhead", "accumulate_dtype=bf16", "precision=bf16"}


def test_auto_takes_a_classs_own_switches_where_their_values_are_known(emulating):
    Path("own.py").write_text(OWN)
    found = offered(plan_experiment("own.py:Own", search="auto", parity=False))
    assert {each for each in found if each.startswith(("cached", "kernel", "tile", "width"))} == {
        *("cached=false", "kernel=a", "kernel=c")
    }


def test_auto_takes_a_scripts_own_switches_and_leaves_a_name_that_it_has_taken(emulating):
    settings, roles = {"compile": "False", "mode": "fast", "lr": 0}, {"compile": "switch", "mode": "switch"}
    plan = plan_script("python plain.py {compile} {mode} {lr}", settings, roles=roles, search="auto")
    assert offered(plan) == {
        *("compile=True", "fused_optimizer=true", "attention=math", "loader_workers=0", "loader_workers=1")
    }


def test_values_that_rule_each_other_out_are_passed_over():
    plan = plan_experiment(
        settings={"data": "sample"}, search={"unpad": [False, True], "compile": [False, "reduce-overhead"]}
    )
    assert labels(plan) == ["baseline", "compile=reduce-overhead", "unpad=true"]


def test_a_pair_that_is_known_to_be_bad_can_be_excluded():
    search, rule = (
        {"compile": [False, True], "unpad": [False, True]},
        {"compile": True, "unpad": True, "batch": 4},
    )
    plan = plan_experiment(matrix={"batch": [2, 4]}, search=search, exclude=[rule])
    assert labels(plan)[3:] == [
        "batch=2 compile=true unpad=true",
        "batch=4 baseline",
        "batch=4 unpad=true",
        "batch=4 compile=true",
    ]


def test_a_set_up_that_changes_the_work_has_its_own_reference_for_parity():
    plan = plan_experiment(search={"batch": [2, 4], "precision": ["fp32", "bf16"]})
    stand_ins = {
        member.label: (job.stand_in.settings["batch"], job.stand_in.settings["precision"])
        for member in plan.experiments[0].members
        for name in member.jobs
        if (job := plan.jobs[name]).stand_in
    }
    assert stand_ins == {"batch=4 precision=bf16": (4, "fp32")}


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"search": {"precision": ["fp32", "bf61"]}}, "search: precision: unknown value 'bf61'"),
        ({"search": {"precison": ["fp32", "bf16"]}}, "did you mean 'precision'"),
        ({"search": {"precision": "bf16"}}, "should be a list of values"),
        ({"search": {"precision": ["bf16"]}}, "has nothing to try"),
        ({"search": {"precision": ["bf16", "BF16"]}}, "are the same point"),
        ({"search": ["precision"]}, "should be `auto`, or hold settings"),
        ({"search": {"batch": [1, 2]}, "exclude": [{"batch": 1}]}, "leaves out the baseline"),
        ({"search": None}, "should be `auto`, or hold settings"),
        ({"search": "auto", "ladder": [{"compile": True}]}, "both `search` and `ladder`"),
        (
            {"search": {"batch": [1, 2]}, "matrix": {"global_batch": [4]}},
            "set by both matrix.global_batch and search.batch",
        ),
        ({"search": {"hosts": ["a", "b"]}}, "move 'hosts' to `matrix`"),
        ({"search": {f"s{n}": [0, 1] for n in range(14)}}, "has 16,384 points"),
        ({"search": {"schedule": ["serial", "bulk"]}, "workload": "tp_overlap"}, "cannot be compared"),
        ({"search": "auto", "workload": "command", "settings": shell("true")}, "finds no switch to try"),
    ],
)
def test_a_faulty_search_is_refused_with_its_cause(given, message):
    with pytest.raises(InputError, match=message):
        plan_experiment(**given)
