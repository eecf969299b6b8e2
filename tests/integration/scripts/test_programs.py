"""Trainers and launchers that we did not write, each beside its own clock and its own count."""

from pathlib import Path

import pytest

from sweeps import plan_script, processes_here, run_job, sweep

pytestmark = pytest.mark.slow
TORCHRUN = "torchrun --nproc-per-node 2"
WARMUP, STEPS = 3, 30


@pytest.mark.parametrize(
    ("command", "ranks", "samples"),
    [
        ("python with_trainer.py", 1, 12),
        ("python with_lightning.py", 1, 72),
        ("accelerate launch --cpu with_accelerate.py", 1, 40),
        (f"{TORCHRUN} with_accelerate.py", 2, 80),
        (f"{TORCHRUN} with_ranks.py ddp", 2, 20),
        (f"bash -c '{TORCHRUN} with_ranks.py fsdp; touch went-on'", 2, 20),
    ],
)
def test_step_time_and_samples_are_those_that_the_program_finds(command, ranks, samples):
    result = run_job(plan_script(command, {"warmup_steps": WARMUP, "steps": STEPS, "writes": "."})).result
    assert (result.status, result.reason, len(result.ranks)) == ("ok", "", ranks)
    counted = 0
    for rank in result.ranks:
        ticks = [
            list(map(float, line.split())) for line in Path(f"clock-{rank.rank}.txt").read_text().splitlines()
        ]
        # Its tick after the last timed step also holds our summing up.
        (start, before), (end, _), (_, after) = (ticks[WARMUP - 1 + n] for n in (0, STEPS - 1, STEPS))
        assert sum(rank.steps.step_ms[WARMUP:-1]) == pytest.approx(1000 * (end - start), rel=0.02)
        counted += after - before
    assert (
        counted
        == STEPS * samples
        == round(result.figures.samples_per_s * result.figures.step_ms / 1000 * STEPS)
    )
    assert result.figures.flops_per_sample and result.in_effect["precision"].state == "in_effect"
    assert not (Path("final.pt").exists() or Path("went-on").exists() or processes_here())


def test_a_trainer_that_recomputes_holds_parity():
    variants = {"kept": {"how": "keep"}, "again": {"how": "recompute"}}
    plan = plan_script(
        "python with_trainer.py {how}", variants=variants, roles={"how": "switch"}, parity=True
    )
    rows = sweep(plan)
    assert (rows["again"].parity.state, rows["again"].changes_seen["how"].state) == ("pass", "acted")
    assert rows["again"].mean("flops_per_sample") == pytest.approx(rows["kept"].mean("flops_per_sample"))


def test_sharded_ranks_take_turns_and_hold_parity_where_ranks_apart_do_not():
    variants = {name: {"how": name} for name in ("ddp", "fsdp", "apart")}
    given = dict(variants=variants, roles={"how": "switch"}, parity=True, repeats=2)
    rows = sweep(plan_script(f"{TORCHRUN} with_ranks.py {{how}}", **given))
    assert [rows[name].parity.state for name in ("fsdp", "apart")] == ["pass", "fail"]
    assert {(row.way, row.ranks) for row in rows.values()} == {("in turns", 2)}
    assert not processes_here()


def test_what_lightning_runs_in_a_closure_is_not_filed_under_the_optimiser():
    (profile,) = run_job(
        plan_script("python with_lightning.py", profile=["torch"]), "profile"
    ).result.profiles
    names = {kernel.name for kernel in profile.kernels}
    assert "aten::sqrt in Optimizer.step" in names and "aten::addmm in Optimizer.step" not in names


def test_each_rank_leaves_a_profile():
    result = run_job(plan_script(f"{TORCHRUN} with_ranks.py ddp", profile=["torch"]), "profile").result
    assert [(profile.rank, profile.steps) for profile in result.profiles] == [(0, 3), (1, 3)]
    assert {kernel.calls for kernel in result.profiles[1].kernels if kernel.name == "aten::addmm"} == {9}
