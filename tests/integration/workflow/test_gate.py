"""The gate as a program meets it: one JSON document, an exit status, and the GitHub Action's steps."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import msgspec
import pytest
import yaml

from sweeps import ROOT, shell, start_to_kill, wait_until, write_config


def write_gate(**settings):
    variants = {"base": {}, "head": {"step_ms": 100.1}}
    gate = {"workload": "fake", "settings": settings, "variants": variants, "fail_on": "slower", "budget": 20}
    write_config({"machine_card": False, "experiments": {"gate": gate}}, "gate.yaml")


def answer_of(*arguments):
    done = subprocess.run([sys.executable, "-m", "stepbench", *arguments], capture_output=True, text=True)
    answer = json.loads(done.stdout)
    assert answer["exit_status"] == done.returncode and "default command line" not in done.stderr
    return answer


def run_step(name, **variables):
    """Runs one of the action's steps, with the programs in the working folder first on the path."""
    steps = yaml.safe_load((ROOT / "action.yml").read_text())["runs"]["steps"]
    script = next(step["run"] for step in steps if step["name"] == name)
    env = os.environ | {"PATH": f"{Path.cwd()}:{os.environ['PATH']}", "PYTHON": sys.executable}
    env |= {"CONFIG": "gate.yaml", "GITHUB_OUTPUT": "output", "GITHUB_STEP_SUMMARY": "job.md"}
    return subprocess.run(["bash", "-eo", "pipefail", "-c", script], env=env | variables).returncode


@pytest.mark.slow
def test_an_undecided_gate_has_its_own_status_and_goes_on_when_the_action_asks_again():
    write_gate(noise=0.5)
    first = answer_of("run", "gate.yaml", "--json", "--results", "stepbench-gate")
    assert (first["exit_status"], first["points"][0]["decision"]) == (3, "undecided")

    Path("gh").write_text('#!/bin/sh\nprintf "%s\\n" "$@" > posted\n')
    Path("gh").chmod(0o755)
    assert run_step("Measure") == 0 and "exit-status=3\n" in Path("output").read_text()
    second = json.loads(Path("stepbench-gate/summary.json").read_text())
    assert second["points"][0]["rounds"] > first["points"][0]["rounds"]
    assert run_step("Show the answer", STATUS="3", PULL_REQUEST="1") == 3
    assert "the gate is undecided" in Path("posted").read_text() and "| head |" in Path("job.md").read_text()
    assert run_step("Show the answer", STATUS="2", PULL_REQUEST="1") == 2
    assert "has no answer" in Path("posted").read_text()


@pytest.mark.parametrize(("goal", "status"), [("not_slower", 0), ("faster", 2)])
def test_the_action_refuses_a_config_without_a_gate(goal, status):
    Path("stepbench-gate").mkdir()
    Path("stepbench-gate/summary.json").write_bytes(msgspec.json.encode({"points": [{"goal": goal}]}))
    run_step("Measure", PYTHON="true")
    assert f"exit-status={status}\n" in Path("output").read_text()


def test_bad_input_is_a_document_too():
    answer = answer_of("run", "--json", b"missing-\xe9.yaml")
    assert answer["exit_status"] == 2 and "missing-" in answer["problems"][0]


@pytest.mark.slow
def test_an_interrupted_profile_is_a_document_too():
    Path("train.py").write_text("import time\nopen('began', 'w').close()\ntime.sleep(600)\n")
    command = ["profile", "--json", "--writes", ".", "--", sys.executable, "train.py"]
    process = start_to_kill([sys.executable, "-m", "stepbench", *command], "said")
    wait_until(Path("began").exists)
    os.killpg(process.pid, signal.SIGINT)
    assert process.wait(60) == json.loads(Path("said").read_text().splitlines()[-1])["exit_status"] == 130


@pytest.mark.slow
def test_an_interrupt_ends_with_one_line_and_no_traceback():
    experiment = {
        "workload": "command",
        "settings": shell(f"touch {Path.cwd()}/began; sleep 600", writes="."),
    }
    write_config({"machine_card": False, "experiments": {"e": experiment}})
    process = start_to_kill([sys.executable, "-m", "stepbench", "run", "sweep.yaml"], "said")
    wait_until(Path("began").exists)
    os.killpg(process.pid, signal.SIGINT)
    assert process.wait(60) == 130
    assert Path("said").read_text().splitlines() == [
        "stepbench: stopping; finished runs are kept, and the same command resumes"
    ]
