"""A script's first run under `steps: auto`, which follows it far beyond its timed steps."""

import select
import socket
from pathlib import Path

import pytest

from stepbench.worker.attach.outside import is_local
from sweeps import plan_script, processes_here, run_job, sweep

AUTO = {"steps": "auto", "look_ahead": 120}
slow = pytest.mark.slow
UPLOADS = """
import multiprocessing, socket, subprocess, sys, torch
if __name__ == "__main__":
    optimizer = torch.optim.SGD((model := torch.nn.Linear(2, 1)).parameters())
    for _ in range(40):
        model(torch.ones(1, 2)).sum().backward()
        optimizer.step()
    if sys.argv[1] == "connect":
        socket.create_connection(("0.0.0.0", int(sys.argv[2])))
    else:
        context = multiprocessing.get_context(sys.argv[1])
        uploader = context.Process(target=subprocess.run, args=[["touch", "uploaded"]])
        uploader.start()
        uploader.join()
"""
"""The address 0.0.0.0 reaches the test's own server, and does not count as a local one."""
ENDS_AT_ONCE = """
import multiprocessing, os, sys, torch
def train():
    optimizer = torch.optim.SGD((model := torch.nn.Linear(2, 1)).parameters())
    for _ in range(40):
        model(torch.ones(1, 2)).sum().backward()
        optimizer.step()
if sys.argv[1] == "fork":
    multiprocessing.get_context("fork").Process(target=train).start()
else:
    train()
    os._exit(int(sys.argv[1]))
"""


def first_run(command, **settings):
    return run_job(plan_script(command, AUTO | settings)).result


@slow
@pytest.mark.parametrize("launcher", ["python", "torchrun --nproc-per-node 2"])
def test_fast_forward_finds_the_chores_and_the_end_and_leaves_the_checkpoint(launcher):
    Path("checkpoint.pt").write_text("mine")
    result = first_run(f"{launcher} long_run.py")
    assert result.status == "ok", result.reason
    found = {each.kind: each for each in result.survey.chores}
    assert result.survey.total_steps == 3000 and result.survey.real_steps < found["evaluation"].first_step
    assert found["evaluation"].every == found["saving"].every == (3000 - result.survey.warmup) / 3
    assert found["evaluation"].each_ms >= 500 and result.figures.flops_per_sample
    assert Path("checkpoint.pt").read_text() == "mine" and not processes_here()


@slow
def test_an_evaluation_with_gradients_is_not_fast_forwarded():
    found = {each.kind: each for each in first_run("python long_run.py forgets_no_grad").survey.chores}
    assert found["inference"].each_ms > 400


@slow
def test_a_script_that_fast_forward_upsets_keeps_its_timing():
    result = first_run("python long_run.py checks_its_loss")
    assert (result.status, result.survey.stopped_by) == ("ok", "it raised AssertionError")
    assert result.survey.steps_seen > 900 and result.survey.total_steps is None


@slow
@pytest.mark.parametrize(
    ("how", "action"),
    [("fork", "start a program"), ("spawn", "start a program"), ("connect", "use the network")],
)
def test_a_script_is_stopped_before_it_acts_outside(how, action):
    Path("uploads.py").write_text(UPLOADS)
    with socket.create_server(("127.0.0.1", 0)) as server:
        result = first_run(f"python uploads.py {how} {server.getsockname()[1]}", writes=".")
        assert not select.select([server], [], [], 0)[0]
    assert (result.status, result.survey.stopped_by) == ("ok", f"it was about to {action}")
    assert result.survey.steps_seen == 40 and not Path("uploaded").exists()


@slow
@pytest.mark.parametrize(
    ("how", "status", "steps"), [("0", "ok", 40), ("fork", "ok", 40), ("1", "crashed", None)]
)
def test_the_end_is_seen_of_a_script_that_calls_no_exit_handlers(how, status, steps):
    Path("ends.py").write_text(ENDS_AT_ONCE)
    result = first_run(f"python ends.py {how}")
    assert (result.status, result.survey and result.survey.total_steps) == (status, steps), result.reason


def test_only_this_machines_own_addresses_are_local():
    assert all(map(is_local, ["/tmp/socket", ("127.0.0.1", 80), ("::1", 80, 0, 0), ("localhost", 80)]))
    assert not any(map(is_local, [("192.0.2.1", 443), ("example.org", 443)]))


@slow
def test_a_hang_ends_the_run_long_before_its_timeout():
    result = first_run("python long_run.py hangs", startup_timeout=20)
    assert result.status == "timeout" and "stood still" in result.reason and "after step 8" in result.reason


@slow
def test_a_short_script_is_timed_to_its_end_and_later_runs_fit_inside_it():
    (row,) = sweep(plan_script("python plain.py steps=40", AUTO, repeats=2)).values()
    assert (row.status, row.total_steps) == ("ok", 40) and not any("ended" in each for each in row.notes)
    assert [len(each.ranks[0].steps.step_ms) for each in row.results] == [40, 34] and row.report.step_digest


def test_another_frameworks_gradients_end_the_run_at_once():
    Path("jax.py").write_text("grad = value_and_grad = lambda function: function")
    Path("other.py").write_text("import jax, time\njax.grad(abs)(1)\ntime.sleep(1000)")
    result = first_run("python other.py")
    assert result.status == "unsupported" and "JAX" in result.reason


def test_a_tracker_stays_off_whatever_the_script_asks():
    Path("wandb.py").write_text("def init(mode=None): open('mode', 'w').write(mode)")
    first_run("python -c 'import wandb; wandb.init(mode=\"online\")'", writes=".")
    assert Path("mode").read_text() == "disabled"


def test_a_variable_that_the_script_reads_is_a_dependency_and_a_copy_of_all_is_none(monkeypatch):
    Path("reads.py").write_text(
        "import os\nlist(os.environ), os.getenv('SIZE'), os.getenv('HF_TOKEN'), {**os.environ}"
    )
    command = "bash -c 'python reads.py ${DEPTH:-1}'"
    monkeypatch.setenv("OTHER", "before")
    run_job(first := plan_script(command))
    for name, is_read in {"SIZE": True, "DEPTH": True, "OTHER": False, "HF_TOKEN": False}.items():
        with monkeypatch.context() as changed:
            changed.setenv(name, "large")
            assert (plan_script(command).points.keys() != first.points.keys()) == is_read, name


@slow
def test_a_script_that_may_really_save_is_never_fast_forwarded():
    result = first_run("python long_run.py", writes=".", look_ahead=2)
    assert result.survey.is_real and result.survey.steps_seen < 1000 and not Path("checkpoint.pt").exists()
