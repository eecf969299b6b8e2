"""Snakemake's flags do what they do in any workflow, and the terminal stays quiet."""

import os
import pty
import re
import subprocess
from pathlib import Path

import pytest

from stepbench.pipeline.indexes import outdate_products
from stepbench.store import Store
from sweeps import TINY_BERT, shell, snakemake, snakemake_command, table, write_config

SCRIPT = {
    "workload": "command",
    "settings": shell("echo {rate} >> measured; echo ips: {rate}.001", writes="."),
    "matrix": {"rate": [10, 20]},
}


def rules_run(*arguments):
    done = snakemake(*arguments, "--printshellcmds")
    assert done.returncode == 0, done.stdout
    return re.findall(r"^(?:local)?rule (\w+):", done.stdout, re.MULTILINE)


def stored():
    return {path: path.read_bytes() for path in Path("results/runs").rglob("*") if path.is_file()}


def test_a_dry_run_names_the_ten_rules_and_the_users_experiments():
    bert = {"workload": "bert", "settings": TINY_BERT, "ladder": [{"precision": "bf16"}], "profile": "torch"}
    write_config({"experiments": {"my model": bert, "script": SCRIPT}})
    said = snakemake("-n").stdout
    rules = "extract prepare measure parity profile parse tables plots report check all"
    assert set(re.findall(r"^(?:local)?rule (\w+):", said, re.MULTILINE)) == set(rules.split())
    assert set(re.findall(r"wildcards: comparison=(.*)", said)) == {"my_model", "script"}


@pytest.mark.slow
def test_until_a_table_as_target_forcerun_and_forceall_work_without_hooks():
    write_config({"experiments": {"e": SCRIPT}})
    assert rules_run("--until", "measure", "--no-hooks") == ["measure"]
    before = stored()
    assert len(Path("measured").read_text().split()) == 6

    assert rules_run("results/tables/summary.csv") == ["tables"]
    assert [(row["verdict"], row["rounds"], row["recommended"]) for row in table("summary")] == [
        ("baseline", "3", ""),
        ("faster", "3", "true"),
    ]
    assert rules_run("--forceall", "--no-hooks") == ["measure", "tables", "plots", "report", "check", "all"]
    assert rules_run("-n", "--forcerun", "plots") == ["plots", "report", "check", "all"]
    assert stored() == before

    (plot := next(Path("results/plots").glob("*.svg"))).rename("plot.svg")
    assert rules_run("-n")[0] == "plots"
    Path("plot.svg").rename(plot)
    outdate_products(Store())
    assert rules_run("-n")[0] == "tables"

    for path in Path("results/runs").glob("*-r2/*/result.json"):
        path.unlink()
    assert rules_run("-n")[0] == "measure"


@pytest.mark.slow
def test_a_larger_budget_goes_on_from_the_stored_rounds():
    experiment = {"workload": "fake", "settings": {"noise": 0.3}, "matrix": {"step_ms": [100, 101]}}
    write_config({"budget": "1s", "experiments": {"e": experiment}})
    assert rules_run("--until", "measure") == ["measure"]
    before = stored()
    assert rules_run("--until", "measure") == []
    assert rules_run("--until", "measure", "--config", "budget=20s") == ["measure"]
    assert stored().items() > before.items()


@pytest.mark.slow
def test_a_terminal_shows_the_time_left_and_the_verdicts_so_far():
    slow = SCRIPT | {"settings": shell("sleep 0.6; echo ips: {rate}.001")}
    write_config({"repeats": 5, "experiments": {"e": slow}})
    ours, theirs = pty.openpty()
    env = os.environ | {"TERM": "xterm", "COLUMNS": "120"}
    with subprocess.Popen(snakemake_command("--until", "measure"), stdout=theirs, stderr=theirs, env=env):
        os.close(theirs)
        said = subprocess.run(["cat"], stdin=ours, capture_output=True, text=True).stdout
    os.close(ours)
    assert re.search(r"0 of \d jobs done, about \d+s left", said), said
    assert re.search(r"measure e: round \d.*\n  rate=20: faster, 2.00x", said), said
