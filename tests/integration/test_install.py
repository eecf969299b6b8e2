"""Installs the project as a user does, outside the checkout."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from manual import COMMANDS, ON_A_CLUSTER, READING, briefly, lay_out
from sweeps import ROOT, table

pytestmark = pytest.mark.install


def call(*command):
    env = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "VIRTUAL_ENV")}
    done = subprocess.run(list(map(str, command)), env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def wheel_from_the_sdist(folder):
    call(sys.executable, "-m", "build", "--outdir", folder / "dist", ROOT)
    return next(folder.glob("dist/*.whl"))


def git_url(folder):
    """Of the working tree, so that a change is tested before it is committed."""
    call("git", "init", "--bare", repository := folder / "stepbench.git")
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@localhost", f"--git-dir={repository}"]
    call(*git, f"--work-tree={ROOT}", "add", "--all")
    call(*git, f"--work-tree={ROOT}", "commit", "--message=test")
    return f"git+file://{repository}"


@pytest.fixture(scope="module")
def venv(tmp_path_factory):
    call(sys.executable, "-m", "venv", folder := tmp_path_factory.mktemp("venv"))
    return folder


@pytest.mark.parametrize(("source", "whole"), [(wheel_from_the_sdist, True), (git_url, False)])
def test_the_manuals_commands_work(source, whole, venv, tmp_path, monkeypatch):
    call(venv / "bin/pip", "uninstall", "--yes", "stepbench")
    call(venv / "bin/pip", "install", "--constraint", ROOT / "constraints.txt", source(tmp_path))
    Path("my first sweep").mkdir()
    monkeypatch.chdir("my first sweep")
    monkeypatch.setenv("PATH", f"{venv}/bin:/usr/bin:/bin")
    lay_out()
    local = [words for words in COMMANDS if words[0] == "ab" and not ON_A_CLUSTER.search(" ".join(words))]
    for words in [*READING, *(briefly(words) for words in local if not whole)]:
        call("stepbench", *words)
    assert whole or [row["parity"] for row in table("summary")] == ["", "pass"]
    call("stepbench", "init")
    call("stepbench", "plan")
    if not whole:
        config = yaml.safe_load(Path("stepbench.yaml").read_text())
        config |= {"repeats": 1, "experiments": {"bert": config["experiments"]["bert-switches"]}}
        Path("stepbench.yaml").write_text(yaml.safe_dump(config))
    call(venv / "bin/stepbench", "run", "--config", "budget=1s")
    assert {row["status"] for row in table("summary")} == {"ok"}
    assert "A first look at this machine" in Path("results/report.html").read_text()
