"""Whole sweeps through Snakemake, on scripts that take no time."""

import os
import re
import shutil
import signal
from pathlib import Path

import pytest

from stepbench.store import Store
from sweeps import (
    shell,
    snakemake,
    snakemake_command,
    start_to_kill,
    table,
    wait_until,
    wait_until_no_process_is_left,
    write_config,
)

COUNTING = "echo {rate} >> measured; echo ips: {rate}"
RUNS = "results/tables/runs.csv"


def configure(script=COUNTING, rates=(10, 20), repeats=2, name="e", **settings):
    experiment = {
        "workload": "command",
        "settings": shell(script, writes=".", **settings),
        "matrix": {"rate": list(rates)},
    }
    write_config({"repeats": repeats, "experiments": {name: experiment}})


def measured():
    return Path("measured").read_text().split()


def succeed(*arguments):
    done = snakemake(*arguments)
    assert done.returncode == 0, done.stdout
    return done.stdout


def test_a_sweep_runs_in_rounds_and_then_only_what_is_new(monkeypatch, tmp_path):
    configure()
    said = succeed()
    assert "e / rate=20: faster, 2.00x" in said
    assert not re.search(r"^(local)?rule |Job stats|Touching output|Building DAG", said, re.MULTILINE)
    assert "rule measure" in next(Path(".snakemake/log").iterdir()).read_text()
    assert sorted(measured()[:2]) == sorted(measured()[2:]) == ["10", "20"]
    assert [(row["experiment"], row["verdict"], row["speedup"]) for row in table("summary")] == [
        ("e", "baseline", "1.0"),
        ("e", "faster", "2.0"),
    ]
    assert all(Path(row["path"], "result.json").is_file() for row in table("runs"))
    assert "Nothing to be done" in succeed()

    shutil.copytree(tmp_path, moved := tmp_path.with_name(f"{tmp_path.name} it's {{moved}}"))
    monkeypatch.chdir(moved)
    shutil.rmtree(".snakemake")
    configure(repeats=3, name="renamed")
    succeed("results/report.html")
    assert len(measured()) == len(table("runs")) == 6
    assert {row["experiment"] for row in table("runs")} == {"renamed"}

    succeed("--until", "measure", "--config", "tag=1.10")
    assert Store().latest_plan().tag == "1.10"
    assert len(measured()) == len(list(Path("results/runs").rglob("result.json"))) == 12
    assert len(list(Path("results/sweeps").iterdir())) == 3


@pytest.mark.slow
def test_a_failure_is_reported_fails_the_sweep_and_is_retried_on_request():
    configure(COUNTING + "; [ {rate} = 10 ] || [ -e mended ]", repeats=1)
    for _ in range(2):
        done = snakemake()
        assert done.returncode != 0
        assert "e / rate=20, its only run: crashed: exit status 1" in done.stdout
    assert [row["status"] for row in table("runs")] == ["ok", "crashed"]
    assert len(measured()) == 2

    Path("mended").touch()
    succeed("--config", "retry=failed")
    assert measured()[2:] == ["20"]
    assert len(list(Path("results/runs").rglob("result.json"))) == 3


@pytest.mark.slow
@pytest.mark.parametrize(("rates", "fails"), [((10, 20), False), ((20,), True)])
def test_running_out_of_memory_is_a_finding_unless_nothing_ran(rates, fails):
    configure("echo ips: 1; [ {rate} = 10 ] || (echo CUDA out of memory; exit 1)", rates, repeats=1)
    assert bool(snakemake().returncode) is fails
    assert table("summary")[-1]["status"] == "oom"


@pytest.mark.parametrize(
    ("number", "whole_group"),
    [
        (signal.SIGKILL, False),
        (signal.SIGKILL, True),
        (signal.SIGINT, False),
        (signal.SIGINT, True),
        (signal.SIGTERM, False),
    ],
)
@pytest.mark.slow
def test_the_same_command_resumes_after_a_kill(number, whole_group):
    stall = "if [ $(wc -l < measured) = 2 ]; then setsid sleep 600 & touch stalled; sleep 600; fi"
    configure(f"{COUNTING}; {stall}", repeats=2)
    sweep = start_to_kill(snakemake_command(RUNS), "first.log")
    wait_until(Path("stalled").exists)
    if not whole_group:
        second = snakemake(RUNS)
        assert second.returncode != 0
        assert "another sweep is running" in second.stdout
    (os.killpg if whole_group else os.kill)(sweep.pid, number)
    sweep.wait(60)
    wait_until_no_process_is_left(60)
    assert len(list(Path("results/runs").rglob("result.json"))) == 1
    assert ("the same command resumes" in Path("first.log").read_text()) is (number != signal.SIGKILL)

    succeed(RUNS)
    assert len(measured()) == 5
    assert [row["status"] for row in table("runs")] == ["ok"] * 4


@pytest.mark.slow
def test_no_two_runs_overlap_and_the_scheduler_starts_no_timers():
    # The script's parent is its supervisor, which the job has started, which Snakemake has.
    job = "$(cut -d ' ' -f 4 /proc/$PPID/stat)"
    threads = f"ls /proc/$(cut -d ' ' -f 4 /proc/{job}/stat)/task | wc -l >> threads"
    configure(f"mkdir busy && {threads} && rmdir busy && echo ips: {{rate}}", range(1, 31), repeats=1)
    succeed("--until", "measure")
    counts = [int(count) for count in Path("threads").read_text().split()]
    assert len(counts) == 30
    assert max(counts) < counts[0] + 10


@pytest.mark.parametrize("flag", ["-n", "--dag"])
def test_looking_at_the_default_sweep_writes_no_results(flag):
    done = snakemake(flag, config=None)
    assert done.returncode == 0, done.stdout
    assert "extract" in done.stdout
    assert not Path("results").exists()


@pytest.mark.parametrize(
    ("arguments", "settings", "message"),
    [
        (["--config", "retries=failed"], {}, "did you mean 'retry'?"),
        (["--config", "retry=all"], {}, "the values are `failed` and `undecided`"),
        ([], {"timeot": 1}, "did you mean 'timeout'?"),
    ],
)
def test_bad_input_stops_snakemake_without_a_traceback(arguments, settings, message):
    configure(**settings)
    done = snakemake(*arguments)
    assert done.returncode != 0
    assert message in done.stdout
    assert "Traceback" not in done.stdout
    assert not Path("results").exists()


@pytest.mark.slow
def test_a_bad_dataset_fails_only_the_runs_that_need_it():
    Path("text.jsonl").write_text('{"body": "no text field"}')
    Path("vocab.txt").write_text("[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\na\n")
    experiments = {
        "bert": {"workload": "bert", "settings": {"data": "bad"}},
        "script": {"workload": "command", "settings": shell("echo ips: 1")},
    }
    dataset = {"kind": "text", "path": "text.jsonl", "tokenizer": "vocab.txt"}
    write_config(
        {"repeats": 1, "machine_card": False, "datasets": {"bad": dataset}, "experiments": experiments}
    )
    assert snakemake().returncode != 0
    bert, script = table("runs")
    assert (bert["status"], script["status"]) == ("crashed", "ok")
    assert 'line 1: needs a "text" field' in bert["reason"]
    assert "extract" in snakemake("-n").stdout
