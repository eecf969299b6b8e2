"""No command changes a file that stepbench did not make."""

import gzip
import json
import random
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import checkpoints
from guarded import MACHINES, as_on_a_machine_without, fingerprint
from stepbench.errors import InputError
from stepbench.store import Store, results_folder
from sweeps import (
    SUPPORT,
    measure,
    plan_experiment,
    plan_script,
    run_job,
    shell,
    stepbench,
    table,
    wait_until,
    write_config,
)

RUN = [sys.executable, "-m", "stepbench", "run", "sweep.yaml"]
HARMFUL = "grep -q trained out/best.pt && rm -r out && mkdir out && echo 5 > out/a && echo ips: $(cat out/*)"


def write(**files):
    for name, text in files.items():
        (path := Path(name)).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)


def configure(script=HARMFUL, **settings):
    write(**{"out/best.pt": "trained"})
    write_config(
        {"repeats": 2, "experiments": {"e": {"workload": "command", "settings": shell(script, **settings)}}}
    )


def run_without(*calls, arguments=()):
    restrict = as_on_a_machine_without(*calls)
    return subprocess.run([*RUN, *arguments], preexec_fn=restrict, capture_output=True, text=True)


@pytest.mark.parametrize("machine", MACHINES)
@pytest.mark.slow
def test_an_ordinary_user_is_protected_and_every_run_starts_from_the_same_files(machine):
    configure()
    before = fingerprint(".")
    done = run_without(*MACHINES[machine])
    assert done.returncode == 0, done.stderr
    assert [(row["status"], row["samples_per_s"]) for row in table("runs")] == [("ok", "5.0")] * 2
    assert fingerprint(".") == before


@pytest.mark.slow
def test_without_a_guard_nothing_starts_until_the_user_waives_it():
    configure("echo x >> out/ran; echo ips: 5")
    done = run_without("seccomp")
    assert done.returncode == 2 and "--writes /" in done.stderr and not Path("results/runs").exists()
    assert run_without("seccomp", arguments=["--writes", "/"]).returncode == 0
    assert Path("out/ran").read_text() == "x\nx\n"


@pytest.mark.slow
def test_without_ptrace_a_run_cannot_enter_a_folder_of_its_own_and_is_told_which():
    configure("mkdir new && cd new && echo ips: 5")
    done = run_without("ptrace")
    assert done.returncode == 1 and f"{Path.cwd() / 'new'} cannot be redirected" in done.stdout + done.stderr


@pytest.mark.slow
def test_a_users_results_and_snakemake_folder_are_left_alone():
    mine = (
        "results/plots/figure.png",
        "results/summary.md",
        "results/tables/runs.csv",
        ".snakemake/log/1.log",
    )
    write(**dict.fromkeys(mine, "mine"))
    configure("rm -r results/plots && rmdir stepbench-results && echo ips: 5")
    before = fingerprint(".", skipped=["stepbench-results"])
    done = stepbench("run", "sweep.yaml")
    assert done.returncode == 0 and "stepbench-results/report.html" in done.stdout, done.stdout
    assert stepbench("report").returncode == 0
    refused = stepbench("run", "sweep.yaml", "--results", "results")
    assert refused.returncode == 2 and "did not make" in refused.stdout
    assert fingerprint(".", skipped=["stepbench-results"]) == before


@pytest.mark.slow
def test_a_users_files_among_our_results_are_kept_wherever_those_are():
    configure()
    folder = Path("far/my {results}")
    assert stepbench("run", "sweep.yaml", "--results", str(folder)).returncode == 0
    mine = [folder / name for name in ("plots/01-figure.png", "plots/a/b.svg", "tables/mine.csv", "notes.md")]
    write(**{str(path): "mine" for path in mine})
    done = stepbench("run", "sweep.yaml", f"--results={folder}", "--config", "repeats=3")
    assert done.returncode == 0, done.stdout
    assert [path.read_text() for path in mine] == ["mine"] * 4
    assert len(list(folder.glob("runs/*"))) == 3 and not Path("results").exists()


def test_a_released_results_folder_is_recognised_and_a_look_alike_is_not():
    shutil.copytree(SUPPORT / "format_1", "results")
    assert Store().root == Path("results")
    Path("results/sweeps/plan-0001.json").write_text('{"lr": 0.1}')
    assert Store().root == Path("stepbench-results")
    write(**{"stepbench-results/mine": ""})
    with pytest.raises(InputError, match="--results"):
        results_folder.current()


@pytest.mark.slow
def test_a_refused_command_leaves_the_running_ones_config():
    waits = "sh -c 'while [ ! -e go ]; do sleep 0.1; done'"
    first = subprocess.Popen(
        [*RUN[:3], "ab", waits, f"{waits} b", "--repeats", "1"], stdout=subprocess.DEVNULL
    )
    try:
        wait_until(Path("results/runs").exists)
        config = Path("results/ab.yaml").read_text()
        second = stepbench("ab", "python a.py", "python b.py")
        assert second.returncode == 2 and "another sweep is running" in second.stdout
        assert Path("results/ab.yaml").read_text() == config
    finally:
        Path("go").touch()
        first.wait(60)


def test_a_page_replaces_only_a_page_of_ours():
    shutil.copytree(SUPPORT / "format_1", "results")
    write(**{"compare.html": "mine"})
    refused = stepbench("compare", "results", "results")
    assert "did not write it" in refused.stdout and Path("compare.html").read_text() == "mine"
    Path("compare.html").unlink()
    assert ["Page:" in stepbench("compare", "results", "results").stdout for _ in range(2)] == [True] * 2


PREPARES = """
import os, torch
if not os.path.exists("data/rows.pt"):
    os.mkdir("data")
    torch.save(torch.ones(4, 8), "data/rows.pt")
    print("x", file=open("counts/prepared", "a"))
{}
rows, model = torch.load("data/rows.pt"), torch.nn.Linear(8, 8)
assert torch.load("last.pt") == 100
optimizer = torch.optim.SGD(model.parameters(), 0.1)
for step in range(101, 200):
    model(rows).sum().backward()
    optimizer.step()
    torch.save(step, "last.pt")
"""


@pytest.mark.parametrize(("further", "times"), [("", 1), ("os.mkdir('fresh')", 3)])
@pytest.mark.slow
def test_data_is_prepared_once_unless_the_script_cannot_start_from_it(further, times):
    import torch

    torch.save(100, "last.pt")
    write(**{"train.py": PREPARES.format(further)})
    (row,) = measure(plan_script("python train.py", {"writes": "counts"}, repeats=3 if further else 2)).rows
    assert row.status == "ok", row.reason
    assert Path("counts/prepared").read_text() == "x\n" * times
    assert any("each launch makes them again" in note for note in row.notes) == bool(further)
    assert torch.load("last.pt") == 100 and not Path("data").exists()


CLASS = """
import gzip, os, shutil, torch, stepbench
shutil.rmtree("out")
print("x", file=open("imported", "w"))

class Mine(stepbench.Workload):
    def model(self):
        self.files = [open("logs/0.txt", "w"), gzip.open("logs/0.gz", "wt")]
        globals()["kept"] = self.files
        return torch.nn.Linear(8, 8)

    def batches(self):
        while True:
            yield {"x": torch.ones(2, 8)}

    def loss(self, model, batch):
        torch.save(1, "best.pt")
        for file in self.files:
            file.write("x")
        return model(batch["x"]).sum()
"""


def test_a_class_is_guarded_when_it_is_planned_and_run_and_its_open_files_are_flushed():
    write(**{"mine.py": CLASS, "out/state": "mine", "best.pt": "mine", "logs/old": ""})
    plan = plan_experiment(
        "mine.py:Mine", settings={"steps": 2, "warmup_steps": 1, "batch": 2, "writes": "logs"}
    )
    result = run_job(plan).result
    assert result.status == "ok", result.reason
    assert [Path(name).read_text() for name in ("out/state", "best.pt")] == ["mine"] * 2
    assert not Path("imported").exists()
    assert Path("logs/0.txt").read_text() == gzip.decompress(Path("logs/0.gz").read_bytes()).decode() != ""


@pytest.mark.slow
@pytest.mark.parametrize("library", ["trainer", pytest.param("lightning", marks=pytest.mark.long)])
def test_real_checkpoints_outlive_a_sweep_that_is_killed_while_its_script_saves(library):
    def ab():
        return checkpoints.ab("--repeats", "1", "--no-parity")

    struck, _ = checkpoints.kills(library, ab, 1, random.Random(library))
    assert struck.total() == 1


@pytest.mark.parametrize("moment", ["os.setsid", "processes.install_filter"])
def test_an_interrupt_while_a_guarded_program_starts_ends_it_by_that_signal(moment):
    interrupted = (
        "import os, signal; from stepbench.guard.__main__ import main, processes\n"
        f"{moment} = lambda: signal.raise_signal(signal.SIGINT); main()"
    )
    program = {
        "argv": ["true"],
        "env": {},
        "cwd": ".",
        "policy": {"layer": str(Path("layer").absolute()), "local": str(Path.cwd())},
    }
    done = subprocess.run(
        [sys.executable, "-c", interrupted], input=json.dumps(program), text=True, capture_output=True
    )
    assert done.stdout.split()[1] == str(-signal.SIGINT), done.stderr
