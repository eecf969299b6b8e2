import contextlib
import json
from pathlib import Path

import pytest

from stepbench.analysis.regression import Sweep, compare
from stepbench.records import Kernel, Machine, Profile
from stepbench.store import Store
from stored import store_result, store_runs
from sweeps import measure, plan_experiment, stepbench


def sweep(folder, *outcomes, label="a", machine=None, kernel_ns=None, **settings):
    Path(folder).mkdir()
    with contextlib.chdir(folder):
        plan = plan_experiment(
            machine=machine or Machine("CPU", 1),
            variants={label: settings},
            profile="torch",
            parity=False,
        )
        Store().save_plan(plan)
        store_runs(plan, label, *outcomes)
        if kernel_ns:
            profile = Profile("kineto", [Kernel("slow_gemm", 1, kernel_ns)], steps=1)
            store_result(plan, list(plan.jobs.values())[-1], profiles=[profile], profiler="torch")
    return Sweep.open(Path(folder, "results"))


@pytest.mark.parametrize(
    ("old", "new", "status"),
    [
        ([100, 101, 99], [100, 101, 99], 0),
        ([100, 101, 99], [90, 91, 89], 1),
        ([100, 100.1, 99.9], [98, 98.1, 97.9], 0),
        ([100, 101, 99], [70, 90, 110], 3),
        ([100, 101, 99], [100, "crashed", 99], 1),
        ([100], ["oom"], 1),
        ([100], [50], 2),
        ([100], [100], 2),
        ([100, 101, 99], [], 2),
        (["oom"], ["oom"], 2),
    ],
)
def test_the_exit_status(old, new, status):
    assert compare(sweep("old", *old), sweep("new", *new), 0.03).outcome()[0] == status


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("oom", "oom", "it ran out of memory in both sweeps"),
        (100, "timeout", "it worked in the old sweep, and timed out in the new one"),
    ],
)
def test_a_status_is_put_into_a_sentence(old, new, said):
    assert compare(sweep("old", old), sweep("new", new), 0.03).matches[0].notes == [said]


def test_points_match_by_settings_and_not_by_name_control_or_device():
    old = sweep("old", 100, 101)
    assert compare(old, sweep("renamed", 100, 101, label="b", timeout=5, device="cuda"), 0.03).matches
    unlike = compare(old, sweep("unlike", 100, 101, batch=2), 0.03)
    assert (unlike.outcome()[0], unlike.unmatched(old)) == (2, ["test / a"])


def test_the_command_lists_what_changed_and_writes_the_kernel_diff():
    sweep("old", 100, 101, 99, kernel_ns=8_000_000)
    sweep("new", 50, 51, 49, machine=Machine("Other <b>CPU", 1), kernel_ns=17_000_000)
    done = stepbench("compare", "old/results/sweeps/plan-0001.json", "new/results")
    assert done.returncode == 1
    assert "CPU: CPU, 1 threads -> Other <b>CPU, 1 threads" in done.stdout
    page = Path("compare.html").read_text()
    assert all(text in page for text in ("Regression in 1 of 1", "slow_gemm", "+9.000", "Other &lt;b&gt;CPU"))
    assert stepbench("compare", "old/results", "new/results", "--tolerance", "0.6").returncode == 0
    done = stepbench("compare", "old/results", "new/results", "--tolerance", "0.5", "--json")
    (point,) = json.loads(done.stdout.splitlines()[-1])["points"]
    assert (done.returncode, point["decision"], point["speedup"]) == (
        3,
        "undecided",
        pytest.approx(0.5, 0.01),
    )
    done = stepbench("compare", "old/results", "nowhere")
    assert (done.returncode, "there is no nowhere" in done.stdout) == (2, True)


def test_the_page_gives_the_figure_of_a_small_loss_and_the_file_that_caused_it():
    Path("run.sh").write_text("RATE=2000.5\n[ -f local.cfg ] && . ./local.cfg\necho ips: $RATE")
    for _ in range(2):
        Store().save_plan(
            plan := plan_experiment("command", settings={"command": ["sh", "run.sh"], "metric": "ips: (.*)"})
        )
        measure(plan)
        Path("local.cfg").write_text("RATE=1970.5")
    assert (
        stepbench("compare", "results/sweeps/plan-0001.json", "results", "--tolerance", "0.01").returncode
        == 1
    )
    page = Path("compare.html").read_text()
    assert all(text in page for text in ("is 1.5% slower", "file local.cfg", ">missing<"))


def test_points_that_differ_only_in_a_secret_are_matched_with_themselves():
    plan = plan_experiment(variants={name: {"env": {"API_KEY": name}} for name in ("fast", "slow")})
    Store().save_plan(plan)
    store_runs(plan, "fast", 300, 301, 299, warnings=["a GPU was throttled"])
    store_runs(plan, "slow", 100, 101, 99)
    found = compare(Sweep.open(Path("results")), Sweep.open(Path("results")), 0.03)
    assert [match.speedup.ratio for match in found.matches] == [1, 1]
    assert "new: a GPU was throttled" in found.matches[0].notes
