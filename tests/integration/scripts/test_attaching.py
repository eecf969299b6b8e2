"""A plain script, as a user would have it measured: what it gets, what it is spared, and how it fails."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from stepbench.analysis.judgement import judge
from stepbench.analysis.stored_results import StoredResults
from stepbench.report.wording import remarks
from stepbench.store import Store, log_path
from sweeps import SUPPORT, plan_script, processes_here, run_job, stepbench, sweep, table

SWITCH = {"roles": {"how": "switch"}}
RESUMES = """
import torch
model = torch.nn.Linear(2, 1)
optimizer = torch.optim.AdamW(model.parameters())
optimizer.load_state_dict(torch.load("optimizer.pt"))
assert optimizer.state[model.weight]["step"] == 1
while True:
    model(torch.ones(3, 2)).sum().backward()
    optimizer.step()
"""
FITS_ONLY_COMPILED = """
import os, torch
if "RANK" in os.environ:
    torch.distributed.init_process_group("gloo")
model = torch.nn.Linear(2, 1)
optimizer = torch.optim.SGD(model.parameters())

@torch.compile(backend="eager")
def loss_of(output):
    if not torch.compiler.is_compiling() and os.environ.get("RANK", "1") == "1":
        raise torch.OutOfMemoryError("out of memory")
    return output.sum()

while True:
    loss_of(model(torch.ones(3, 2))).backward()
    if "RANK" in os.environ:
        torch.distributed.barrier()
    optimizer.step()
"""


def result_of(command, **settings):
    return run_job(plan_script(command, settings | {"writes": "."})).result


def test_a_script_is_timed_with_its_evaluation_and_ended_without_its_finally(monkeypatch):
    Path("final.pt").write_text("mine")
    Path("site").mkdir()
    Path("site/sitecustomize.py").write_text("import os; os.environ['CUSTOMISED'] = 'yes'")
    Path("run.sh").write_text("trap 'touch went-on' EXIT\npython plain.py sleep=10 evaluates says=said.txt\n")
    monkeypatch.setenv("PYTHONPATH", "site")
    monkeypatch.setenv("WANDB_MODE", "online")
    (row,) = sweep(plan := plan_script("bash run.sh", {"steps": 8, "writes": "."})).values()
    assert (row.status, row.samples_per_step) == ("ok", 8)
    assert row.samples_per_s == pytest.approx(8 * 8000 / sum(row.first_steps.step_ms[2:]))
    assert "garbage" not in row.chores_ms  # The collections with which we read memory are not the script's.
    assert row.chores_ms["evaluation"] > 0.9 * 2 * 200 / 8 and row.mean("checkpoint_s")
    # 5 positions; the three layers' products, and the two of attention.
    assert row.mean("flops_per_sample") == 3 * 2 * 5 * (8 * 16 + 16 * 48 + 16 * 8 + 2 * 5 * 16)
    assert (Path("final.pt").read_text(), Path("said.txt").read_text()) == ("mine", "disabled yes")
    assert not (Path("went-on").exists() or processes_here())
    counted, step, used = remarks(judge(StoredResults.read(plan, Store()))[0])
    assert "ms for evaluation" in step and "Only its first 10 steps were seen" in step
    assert used == "The runs used the CPU, Test CPU."
    assert (
        "8 a step: dimension 0 of the [4, 5, 8] tensor that Net is called with, times 2 micro-batches"
        in counted
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "reason"),
    [
        ("python plain.py never_updates", "no optimiser step was seen in 50 backward passes"),
        ("python plain.py steps=3", "it ended after 3 steps, and 6 are needed"),
        ("python plain.py profiles", "it runs a profiler of its own, at plain.py:"),
        ("bash -c 'PYTHONPATH=. python plain.py'", "PYTHONPATH replaced"),
        ("bash -c 'python plain.py steps=3; python plain.py'", "a second process trains as rank 0"),
    ],
)
def test_a_script_that_cannot_be_measured_says_why(command, reason):
    result = result_of(command, timeout=120)
    assert result.status == "crashed" and reason in result.reason
    assert Path("final.pt").exists() == ("steps=3" in command)
    assert not processes_here()


def test_a_script_that_failed_is_not_started_again_for_each_pass():
    (row,) = sweep(
        plan_script("sh -c 'echo >> started'", {"writes": "."}, parity=True, profile=["torch"])
    ).values()
    assert [attempt.result.blocked_by for _, attempt in row.passes] == [row.results[0].run_id] * 4
    assert Path("started").read_text() == "\n"


def test_a_program_without_torch_fails_whether_it_ends_or_not():
    assert "it ended, and no optimiser step was seen" in result_of("true").reason
    result = result_of("sleep 1000", startup_timeout=0.5)
    assert result.status == "timeout" and "`startup_timeout`" in result.reason


@pytest.mark.slow
def test_a_script_that_ends_with_the_window_keeps_its_timing():
    result = result_of("python plain.py steps=6", precision="fp32", samples_per_step=100)
    assert result.figures.samples_per_s * result.figures.whole_step_ms == pytest.approx(100_000)
    assert result.in_effect["precision"].state == "unverified"


@pytest.mark.slow
def test_a_step_that_fails_only_while_its_flops_are_counted_keeps_the_timing_of_all_ranks():
    Path("compiled.py").write_text(FITS_ONLY_COMPILED)
    result = result_of("torchrun --nproc-per-node 2 compiled.py", timeout=120)
    assert (result.status, result.figures.flops_per_sample) == ("ok", None), result.reason
    assert [each for each in result.warnings if "FLOPs" in each] == [
        "FLOPs cannot be counted (OutOfMemoryError('out of memory'))"
    ]


@pytest.mark.slow
def test_memory_that_grows_is_found():
    assert result_of("python plain.py leaks", steps=16).ranks[0].leak.mb_per_step == pytest.approx(1, rel=0.1)


@pytest.mark.slow
def test_parity_tells_a_fault_from_another_split_and_from_a_script_that_differs_from_itself():
    variants = {name: {"how": name} for name in ("plain", "whole", "half", "unseeded")}
    rows = sweep(plan_script("python plain.py {how}", variants=variants, parity=True, **SWITCH))
    found = {name: row.parity for name, row in rows.items() if row.parity}
    assert {name: each.state for name, each in found.items()} == {
        "whole": "pass",
        "half": "fail",
        "unseeded": "not checked",
    }
    assert "trains on 4 samples against 8" in found["half"].detail
    assert "differs from itself in its batches" in found["unseeded"].detail


@pytest.mark.slow
def test_parity_sees_through_a_warm_up_and_accuses_neither_workers_nor_the_order_of_optimisers():
    variants = {name: {"how": name} for name in ("plain", "honest", "no_decay", "hurried", "chunks")}
    rows = sweep(
        plan_script("python recipe.py {how}", {"steps": 10}, variants=variants, parity=True, **SWITCH)
    )
    assert [rows[name].parity.state for name in ("honest", "no_decay", "hurried")] == ["pass", "fail", "fail"]
    assert "update" in rows["no_decay"].parity.detail and "schedule" in rows["hurried"].parity.detail
    # Its model sees half a batch at a time, and its loader tells the true count.
    assert (rows["chunks"].samples_per_step, rows["chunks"].objection) == (8, None)


@pytest.mark.slow
def test_a_script_whose_optimiser_never_steps_is_given_up():
    Path("own.py").write_text(
        "import torch\nm = torch.nn.Linear(1, 1)\nwhile True: torch.autograd.grad(m(torch.ones(1)), m.bias)"
    )
    result = result_of("python own.py", startup_timeout=40)
    assert result.status == "timeout" and "no optimiser step was seen in 4 s of training" in result.reason


@pytest.mark.slow
def test_switches_act_from_outside_and_hold_parity():
    switches = {"precision": "bf16", "attention": "math", "fused_optimizer": True}
    variants = {"base": {}, "idle": {"how": "idle"}} | {
        name: {name: value} for name, value in switches.items()
    }
    rows = sweep(
        plan_script("python plain.py {how}", {"how": "plain"}, variants=variants, parity=True, **SWITCH)
    )
    for name in switches:
        assert (rows[name].changes_seen[name].state, rows[name].parity.state) == ("acted", "pass")
    assert "bf16" in rows["precision"].parity.detail
    assert rows["idle"].changes_seen["how"].state == "no_effect"


@pytest.mark.slow
def test_a_script_is_compiled_from_outside():
    result = result_of("python plain.py", compile=True)
    assert (result.status, result.in_effect["compile"].state) == ("ok", "acted") and result.figures.compile_s


@pytest.mark.slow
def test_an_optimiser_stays_fused_when_the_script_resumes_one_that_was_not():
    model = torch.nn.Linear(2, 1)
    model(torch.ones(3, 2)).sum().backward()
    optimizer = torch.optim.AdamW(model.parameters(), foreach=True)
    optimizer.step()
    torch.save(optimizer.state_dict(), "optimizer.pt")
    Path("resumes.py").write_text(RESUMES)
    result = result_of("python resumes.py", fused_optimizer=True)
    assert (result.status, result.in_effect["fused_optimizer"].state) == ("ok", "acted")


@pytest.mark.slow
def test_switches_that_the_script_overrides_have_no_effect():
    result = result_of("python plain.py no_autocast math", precision="bf16", attention="flash")
    assert result.status == "no_effect"
    assert [result.in_effect[name].state for name in ("precision", "attention")] == ["no_effect"] * 2


@pytest.mark.slow
@pytest.mark.parametrize("setting", [{"attention": "cudnn"}, {"precision": "fp16"}])
def test_a_switch_that_cannot_be_applied_is_unsupported_and_unwinds_nothing(setting):
    assert result_of("python plain.py", **setting).status == "unsupported"
    assert not Path("final.pt").exists()


@pytest.mark.slow
def test_a_vendors_tool_is_left_to_write_its_files(monkeypatch):
    Path("bin").mkdir()
    Path("bin/nsys").write_text(f"#!{sys.executable}\n{(SUPPORT / 'profiler_stand_in.py').read_text()}")
    Path("bin/nsys").chmod(0o755)
    monkeypatch.setenv("PATH", f"{Path('bin').absolute()}{os.pathsep}{os.environ['PATH']}")
    result = run_job(plan_script(profile=["nsys"]), "profile").result
    assert (result.status, result.profiles[0].steps) == ("ok", 3)
    assert not (Path("final.pt").exists() or processes_here())


@pytest.mark.slow
def test_ab_gives_all_four_answers_with_no_config(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    plan_script()
    done = stepbench(
        "ab",
        "python plain.py sleep=200",
        "python plain.py math sleep=20",
        "--steps=6",
        "--warmup-steps=2",
        "--repeats=3",
    )
    assert done.returncode == 0, done.stdout
    _, other = table("summary")
    assert (other["point"], other["verdict"], other["parity"]) == ("b", "faster", "pass")
    assert (other["measured"], other["samples_per_step"]) == ("in turns", "8.0")
    assert "command: acted" in other["evidence"] and float(other["mfu_measured"]) > 0
    assert "The mathematics held" in done.stdout and "Kernels per step, from 'sleep=200' to" in done.stdout
    assert any("flash_attention" in row["name"] for row in table("why"))
    assert re.search(r"\n'math sleep=20' is \S+x faster than 'sleep=200'", done.stdout)
    assert (
        "| math sleep=20 | ok |" in Path("results/summary.md").read_text()
        and Path("results/report.html").exists()
    )
    assert "Nothing to be done" in stepbench("run", "results/ab.yaml").stdout


@pytest.mark.slow
def test_anomaly_detection_formats_as_many_frames_as_without_us():
    Path("train.py").write_text(
        "import torch\n"
        "torch.autograd.set_detect_anomaly(True)\n"
        "model = torch.nn.Sequential(torch.nn.Linear(2, 1))\n"
        "optimizer = torch.optim.SGD(model.parameters())\n"
        "for step in range(60):\n"
        "    (output := model(torch.ones(3, 2))).sum().backward()\n"
        "    print('frames:', len(output.grad_fn.metadata['traceback_']), flush=True)\n"
        "    optimizer.step()\n"
    )
    plain = subprocess.run([sys.executable, "train.py"], capture_output=True, text=True).stdout.splitlines()
    ours = log_path(run_job(plan_script("python train.py", {})).folder, 0).read_text().splitlines()
    assert [line for line in ours if line.startswith("frames")][:5] == plain[:5] != []
