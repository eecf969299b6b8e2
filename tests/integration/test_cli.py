import subprocess
import sys
from pathlib import Path

import pytest

from stepbench import cli
from stepbench.store import installation
from sweeps import shell, stepbench, table, write_config


@pytest.mark.parametrize("preset", installation.presets())
def test_every_preset_is_a_starter_that_plans(preset, capsys):
    cli.init(preset)
    cli.plan()
    assert "Left to run" in capsys.readouterr().out


def test_init_keeps_an_existing_config():
    write_config("mine", "stepbench.yaml")
    assert stepbench("init").returncode == 2
    assert Path("stepbench.yaml").read_text() == "mine"


@pytest.mark.slow
def test_run_plan_report_and_repeat_work_on_a_config_in_another_folder():
    Path("my configs").mkdir()
    Path("my configs/rate").write_text("ips: 7")
    config = {"repeats": 2, "experiments": {"e": {"workload": "command", "settings": shell("cat rate")}}}
    path = str(write_config(config, "my configs/e.yaml"))
    assert "Left to run: 2 runs" in stepbench("plan", path).stdout
    assert stepbench("run", path).returncode == 0
    assert "Left to run: 0 runs" in stepbench("plan", path).stdout
    assert "Nothing to be done" in stepbench("run", path, "-n").stdout

    Path("my configs/rate").write_text("ips: 9")
    assert "ok, 9 samples/s" in stepbench("repeat", table("runs")[0]["run_id"]).stdout
    Path("results/tables/summary.csv").unlink()
    assert stepbench("report").returncode == 0
    assert float(table("summary")[0]["samples_per_s"]) == 7


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "swep.yaml"], "did you mean 'sweep.yaml'?"),
        (["run", "sweep.yaml"], "sweep.yaml: line 1: not valid YAML"),
        (["init", "defualt"], "did you mean 'default'?"),
        (["report"], "holds no saved plan"),
    ],
)
def test_a_mistake_gets_one_line_and_exit_status_2(arguments, message):
    write_config("a: b: c")
    done = stepbench(*arguments)
    assert (done.returncode, len(done.stdout.splitlines())) == (2, 1)
    assert message in done.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["retry=failed"], "write `--config retry=failed`"),
        (["--budget", "2m"], "write `--config budget=VALUE`"),
        (["--config", "retry"], "not 'retry'"),
        (["--config", "tag=a", "sweep.yaml"], "a config file goes first"),
        (["--cores", "0"], "1 or more"),
        (["--no-such-flag"], "unrecognized arguments"),
        (["results/nothing.csv"], "No rule to produce"),
    ],
)
def test_a_slip_in_snakemakes_arguments_is_named(arguments, message):
    done = stepbench("run", *arguments)
    assert (done.returncode != 0, message in done.stdout, "Traceback" in done.stdout) == (True, True, False)


def test_planning_and_the_layers_above_a_rank_never_import_torch():
    code = """
import importlib, pkgutil, sys
import stepbench.cli
stepbench.cli.plan()
for layer in "pipeline report measure analysis plan launch passes readers hardware".split():
    package = importlib.import_module(f"stepbench.{layer}")
    for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
        importlib.import_module(module.name)
sys.exit("torch" in sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", code], capture_output=True).returncode == 0
