"""Runs the manual's examples. test_install.py does so from a wheel and from a git URL."""

import re
from pathlib import Path

import pytest
import typer.main
import yaml

from manual import COMMANDS, CONFIGS, ON_A_CLUSTER, PAGES, READING, SHOWN, briefly, lay_out
from repositories import commit, git
from stepbench.cli import app
from sweeps import plan_config, stepbench, table, write_config


@pytest.fixture(autouse=True)
def with_its_files(in_an_empty_folder):
    lay_out()
    git("init")
    git("update-ref", "refs/remotes/origin/main", commit(train=Path("train.py").read_text()))
    commit()


@pytest.mark.parametrize("words", SHOWN, ids=" ".join)
def test_a_command_has_the_options_that_it_is_given(words):
    command = typer.main.get_command(app).commands[words[0]]
    assert command.make_context(words[0], list(words[1:])).args == []


@pytest.mark.parametrize("words", READING, ids=" ".join)
def test_a_command_reads_its_files(words):
    done = stepbench(*words)
    assert done.returncode == 0 and ("samples" if words[0] == "log" else "sgemm") in done.stdout, done.stdout


@pytest.mark.parametrize("example", CONFIGS, ids=range(len(CONFIGS)))
def test_a_config_plans(example):
    assert plan_config(example).jobs


@pytest.mark.slow
@pytest.mark.parametrize(
    "example",
    [each for each in CONFIGS if "train.py" in each and not ON_A_CLUSTER.search(each)],
    ids=lambda each: next(iter(yaml.safe_load(each)["experiments"])),
)
def test_a_config_of_a_script_runs(example, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    config = yaml.safe_load(example) | {"machine_card": False}
    for experiment in config["experiments"].values():
        if experiment["workload"] == "script":  # The manual's `ab` takes whole surveys, in test_install.py.
            experiment["settings"]["steps"] = 5
        else:
            experiment["settings"]["command"] += ["--width", "32"]
    write_config(config)
    done = stepbench("run", "sweep.yaml", "--config", "repeats=1")
    assert {(row["status"], row["parity"] in ("fail", "error")) for row in table("summary")} == {
        ("ok", False)
    }, done.stdout
    assert done.returncode == (3 if "fail_on" in example else 0)


@pytest.mark.slow
@pytest.mark.parametrize("words", [words for words in COMMANDS if words[0] == "tune"], ids=" ".join)
def test_a_search_runs(words, monkeypatch):
    monkeypatch.setenv("CXX", "false")  # the search rules compiling out, in place of minutes of it
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    done = stepbench(*briefly(words))
    assert "The search tries fused_optimizer" in done.stdout and Path("results/report.html").exists(), (
        done.stdout
    )
    assert done.returncode == ("the budget is spent" in done.stdout), done.stdout
    assert re.search("So far, |faster with|Nothing wins|has not ended", done.stdout), done.stdout


@pytest.mark.slow
@pytest.mark.parametrize("words", [words for words in COMMANDS if words[0] == "profile"], ids=" ".join)
def test_a_profile_runs(words):
    done = stepbench(*words)
    assert done.returncode == 0 and re.search(r"% +optimiser +train.py:\d+", done.stdout), done.stdout
    assert "Its tensors peak at" in done.stdout and not Path("model.pt").exists()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        titles = re.findall(r"(?m)^#+ (.*)", path.read_text()) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]
