import sys
import threading
from pathlib import Path

import msgspec
import pytest

import engines
from stepbench import records
from stepbench.errors import InputError
from stepbench.launch import locks
from stepbench.passes.batch import Search
from stepbench.records import Job, Machine
from stepbench.store import Store
from sweeps import (
    extract_all,
    plan_experiment,
    run_job,
    settings_of,
    shell,
    stepbench,
    supervise,
    table,
    wait_until,
    write_config,
)

HUNGRY = """
import torch
from stepbench import Workload

class Hungry(Workload):
    def model(self):
        return torch.nn.Linear(1, 1)

    def batches(self):
        while True:
            yield {"x": torch.ones(self.settings.batch, 1)}

    def loss(self, model, batch):
        return model(batch["x"]).mean() * torch.ones(len(batch["x"]), 50 * 2**20)[0, 0].item()
"""
"""Each sample takes 200 MiB."""


@pytest.mark.parametrize("given", ["2G", "2 GiB", "2gb", "2048", 2048, "2048M"])
def test_a_limit_is_read_as_people_write_it(given):
    assert settings_of(plan_experiment(settings={"memory_limit": given}))[0]["memory_limit"] == 2048


@pytest.mark.parametrize("given", [2, 2_000_000_000, "lots"])
def test_a_limit_in_another_unit_is_refused(given):
    with pytest.raises(InputError, match="a plain number is MiB"):
        plan_experiment(settings={"memory_limit": given})


@pytest.mark.parametrize(("limit", "status"), [("100M", "oom"), ("1G", "ok")])
def test_the_limit_covers_a_scripts_children(limit, status):
    script = f"{sys.executable} -c 'import time; x = b\"x\" * 200_000_000; time.sleep(2)' && echo ips: 1"
    assert (
        run_job(plan_experiment("command", settings=shell(script, memory_limit=limit))).result.status
        == status
    )


class Trials:
    """Stands for a machine on which batches up to `most` fit."""

    def __init__(self, most, beyond="oom"):
        self.most, self.beyond, self.ran = most, beyond, []
        plan = plan_experiment("command", settings=shell("echo ips: 1"))
        self.result = run_job(plan).result
        self.job = Job("p-search", "search", "p")

    def __call__(self, trial):
        self.ran.append(trial.batch)
        status = "ok" if trial.batch <= self.most else self.beyond
        return self.store(trial, status=status)

    def store(self, job, **fields):
        result = msgspec.structs.replace(self.result, **fields)
        records.save(Store().new_attempt(job) / "result.json", result)
        return result


def search(job, run):
    def stored(job):
        return attempt.result if (attempt := Store().latest(job)) else None

    while isinstance(outcome := Search().without_ranks(job, None, stored), Job):
        run(outcome)
    return outcome.search, outcome.failure


@pytest.mark.parametrize("most", [1, 7, 8, 9, 100])
def test_the_search_ends_between_a_batch_that_fits_and_the_next(most):
    trials = Trials(most)
    found, failure = search(trials.job, trials)
    assert (found.batch, failure) == (most, None)
    assert (found.trials[most], found.trials[most + 1]) == ("ok", "oom")


@pytest.mark.parametrize(("most", "beyond", "reason"), [(0, "oom", "batch 1"), (20, "crashed", "batch 32")])
def test_a_search_that_cannot_end_well_gives_no_batch(most, beyond, reason):
    trials = Trials(most, beyond)
    found, failure = search(trials.job, trials)
    assert (found.batch, failure.status) == (None, beyond)
    assert failure.reason.startswith(reason)


def test_a_search_resumes_and_a_retry_starts_afresh():
    trials = Trials(20)

    def interrupted(trial):
        if len(trials.ran) == 3:
            raise KeyboardInterrupt
        return trials(trial)

    with pytest.raises(KeyboardInterrupt):
        search(trials.job, interrupted)
    assert search(trials.job, trials)[0].batch == 20
    assert trials.ran == [8, 16, 32, 24, 20, 22, 21]
    trials.store(trials.job)
    trials.most = 40
    assert search(trials.job, trials)[0].batch == 40


@pytest.mark.parametrize(("workload", "unit"), [("bert", "tokens"), ("conformer", "audio_seconds")])
def test_a_trial_takes_the_longest_inputs(workload, unit):
    settings = {"model": "tiny", "data": "sample", "batch": 3}
    [features] = extract_all(plan_experiment(workload, settings=settings))
    task = engines.task(workload, features, **settings)
    largest, batches = task.work(next(task.largest_batches())), task.batches()
    for work in (task.work(next(batches)) for _ in range(20)):
        assert work[f"padded_{unit}"] <= largest[f"padded_{unit}"]
    assert workload != "bert" or largest["tokens"] == largest["padded_tokens"]


@pytest.mark.slow
def test_the_largest_batch_under_a_limit_is_found_and_timed():
    Path("hungry.py").write_text(HUNGRY)
    settings = {"batch": "max", "memory_limit": "2G", "warmup_steps": 1, "steps": 2}
    experiment = {"workload": "hungry.py:Hungry", "settings": settings}
    write_config({"repeats": 1, "machine_card": False, "experiments": {"test": experiment}})
    done = stepbench("run", "sweep.yaml")
    assert done.returncode == 0, done.stdout
    [row] = table("summary")
    assert row["status"] == "ok"
    # The search keeps 15% free, and one more sample would have taken 200 MiB.
    assert 0.85 * 2048 - 250 < float(row["peak_memory_mb"]) < 2048
    assert float(row["samples_per_s"]) * float(row["step_ms"]) / 1000 == pytest.approx(
        int(row["max_batch"]), 0.01
    )
    assert f"; {int(row['max_batch']) + 1}" in row["notes"]


def test_a_run_waits_for_a_gpu_that_another_holds_and_not_for_others(monkeypatch, capsys):
    monkeypatch.setattr(locks, "FOLDER", Path.cwd())
    machine = Machine("Test CPU", 1, ["A", "A"], "nvidia", gpu_ids=["GPU-0", "GPU-1"])
    plan = plan_experiment("command", machine, settings=shell("touch ran; echo ips: 1", writes="."))
    run = threading.Thread(target=supervise, args=(plan, next(iter(plan.jobs.values()))))
    with locks.holding(["GPU-2"]):
        with locks.holding(["GPU-1"]):
            run.start()
            wait_until(lambda: "Waiting for GPU-1" in capsys.readouterr().err)
            assert not Path("ran").exists()
        run.join(60)
        assert Path("ran").exists()
