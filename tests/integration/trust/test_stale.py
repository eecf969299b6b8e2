"""A run is measured again when something that it depended on has changed, and only then."""

import os
import shutil
import sys
from pathlib import Path

import pytest

from measured import measure, plan_of, python
from stepbench.analysis.stored_results import StoredResults
from stepbench.dependencies import index
from stepbench.dependencies.changes import measured_again
from stepbench.errors import InputError
from stepbench.hardware import variables
from stepbench.measure.work import all_left
from stepbench.store import Store
from sweeps import shell

SCRIPT = """
import json, os, sys
sys.path += ["lib", "site-packages"]
import nets, fastmath
rate = nets.RATE * json.load(open("recipe.json"))["scale"]
if os.path.exists("calls"):
    open("calls").read()
open("calls", "a").write("x")
try:
    rate = float(open("override").read())
except FileNotFoundError:
    pass
try:
    import quickkernels
except ImportError:
    open(".recipes/slow.toml").read()
print("ips:", rate)
"""


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)


@pytest.fixture(autouse=True)
def project(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    write("lib/nets.py", "RATE = 100")
    write("lib/unused.py", "")
    write(".recipes/slow.toml", "")
    write("recipe.json", '{"scale": 1}')
    write("site-packages/fastmath.py", "")
    write("site-packages/fastmath-1.0.dist-info/METADATA", "Version: 1.0")


def planned(repeats=1):
    return plan_of(repeats=repeats, settings=python(SCRIPT))


def left(plan):
    return len(all_left(StoredResults.read(plan, Store())))


def said(plan):
    return " ".join(measured_again(plan, Store(), StoredResults.read(plan, Store()).begun()))


def edit_keeping_size_and_time():
    then = Path("recipe.json").stat()
    write("recipe.json", '{"scale": 2}')
    os.utime("recipe.json", ns=(then.st_atime_ns, then.st_mtime_ns))


CHANGES = {
    "lib/nets.py": lambda patch: write("lib/nets.py", "RATE = 2000"),
    "recipe.json": lambda patch: edit_keeping_size_and_time(),
    "override": lambda patch: write("override", "7"),
    "site-packages/quickkernels/__init__.py": lambda patch: write(
        "site-packages/quickkernels/__init__.py", ""
    ),
    ".recipes/slow.toml": lambda patch: write(".recipes/slow.toml", "a = 1"),
    "the damaged results/dependencies": lambda patch: os.truncate(
        next(Path("results/dependencies").glob("[0-9a-f]*/*.json")), 9
    ),
    "fastmath-1.0": lambda patch: shutil.rmtree("site-packages/fastmath-1.0.dist-info"),
    "OMP_NUM_THREADS": lambda patch: patch.setenv("OMP_NUM_THREADS", "3"),
    "NCCL_ALGO": lambda patch: patch.setenv("NCCL_ALGO", "Ring"),
    "PYTORCH_ALLOC_CONF": lambda patch: patch.setenv("PYTORCH_ALLOC_CONF", "expandable_segments:True"),
    "PYTHONPATH": lambda patch: patch.setenv("PYTHONPATH", "other"),
}
HARMLESS = {
    "an unrelated module": lambda patch: write("lib/unused.py", "RATE = 1"),
    "a new file": lambda patch: write("notes.yaml", "a: 1"),
    "the same content again": lambda patch: write("lib/nets.py", "RATE = 100"),
    "a file that it writes": lambda patch: write("calls", "other"),
    "cached bytecode": lambda patch: shutil.rmtree("lib/__pycache__", ignore_errors=True),
    "an unrelated variable": lambda patch: patch.setenv("EDITOR", "ed"),
}


@pytest.mark.parametrize("name", CHANGES)
def test_a_change_that_a_run_depends_on_measures_it_again_and_is_named(name, monkeypatch):
    measure(planned())
    CHANGES[name](monkeypatch)
    assert left(planned()) == 1 and name in said(planned())
    measure(planned())
    assert left(planned()) == 0 and not said(planned())


@pytest.mark.parametrize("name", HARMLESS)
def test_nothing_else_does(name, monkeypatch):
    measure(planned(2))
    HARMLESS[name](monkeypatch)
    assert left(planned(2)) == 0


def test_old_and_new_runs_are_never_mixed_and_undoing_an_edit_brings_the_old_ones_back():
    measure(planned(3))
    stored = {path: path.read_bytes() for path in Path("results/runs").rglob("*") if path.is_file()}
    write("lib/nets.py", "RATE = 2000")
    assert measure(planned(2))["baseline"].rates == [2000] * 2
    write("lib/nets.py", "RATE = 100")
    assert left(planned(3)) == 0 and measure(planned(3))["baseline"].rates == [100] * 3
    assert all(path.read_bytes() == content for path, content in stored.items())


def test_a_variant_that_is_measured_again_is_paired_with_new_runs_of_its_baseline():
    write("a", "ips: 100")
    write("b", "ips: 200")
    config = dict(repeats="auto", settings=shell("cat {recipe}"), matrix={"recipe": ["a", "b"]})
    measure(plan_of(**config))
    write("b", "ips: 50")
    found = measure(plan_of(**config))
    assert found["recipe=b"].speedup.ratio == 0.5 and found["recipe=b"].speedup.rounds == 3
    assert len(found["recipe=a"].runs) == 6


def test_a_file_that_a_shell_script_takes_in_counts_and_one_in_a_comment_does_not():
    write("run.sh", "# see NOTES\n. ./env.sh\necho ips: $RATE | tee out.json")
    write("env.sh", "RATE=5")
    write("NOTES", "")
    config = dict(settings={"command": ["sh", "run.sh"], "metric": "ips: (.)"})
    measure(plan_of(**config))
    write("NOTES", "more")
    write("out.json", "other")
    assert left(plan_of(**config)) == 0
    write("env.sh", "RATE=6")
    assert "env.sh" in said(plan_of(**config))


def test_a_file_beside_a_shell_script_counts_and_a_manual_that_it_mentions_does_not():
    write("bin/run.sh", 'HERE=$(dirname "$0")\n. "$HERE/vars.sh"\necho see README.md, ips: $RATE')
    write("bin/vars.sh", "RATE=5")
    write("README.md", "")
    config = dict(settings={"command": ["sh", "bin/run.sh"], "metric": "ips: (.)"})
    measure(plan_of(**config))
    write("README.md", "more")
    assert left(plan_of(**config)) == 0
    write("bin/vars.sh", "RATE=6")
    assert "bin/vars.sh" in said(plan_of(**config))


def test_a_file_that_a_shell_script_would_take_in_counts_once_it_is_there():
    write("run.sh", "RATE=5\n[ -f local.cfg ] && . ./local.cfg\necho ips: $RATE")
    config = dict(settings={"command": ["sh", "run.sh"], "metric": "ips: (.)"})
    measure(plan_of(**config))
    assert left(plan_of(**config)) == 0
    write("local.cfg", "RATE=6")
    assert "local.cfg" in said(plan_of(**config))


def test_every_preloaded_library_counts():
    one, other = ({"LD_PRELOAD": f"/a/{name}.so:/b/omp.so"} for name in ("jemalloc", "tcmalloc"))
    assert variables.watched(one, {}, False) != variables.watched(other, {}, False)


def test_an_edit_during_the_sweep_stops_it_before_it_is_stored():
    measure(planned())
    plan = planned(2)
    write("lib/nets.py", "RATE = 2000")
    with pytest.raises(InputError, match=r"lib/nets\.py has changed since the sweep began"):
        measure(plan)
    assert len(list(Path("results/runs").rglob("result.json"))) == 1


def test_a_copy_of_the_folder_keeps_its_runs_and_watches_its_own_files(monkeypatch, tmp_path_factory):
    measure(planned())
    monkeypatch.chdir(shutil.copytree(".", tmp_path_factory.mktemp("copy"), dirs_exist_ok=True))
    assert left(planned()) == 0
    write("recipe.json", '{"scale": 3}')
    assert left(planned()) == 1


def test_a_call_with_nothing_to_do_reads_no_watched_file(monkeypatch):
    measure(plan_of(settings=(settings := python(SCRIPT))))
    monkeypatch.setattr(index, "_digest", lambda path, state: pytest.fail(f"{path} was read"))
    assert left(plan_of(settings=settings)) == 0


@pytest.mark.parametrize(("own", "count"), [({}, 3), ({"OMP_NUM_THREADS": "5"}, 5)])
def test_the_users_thread_count_acts_over_snakemakes(own, count, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    plan = plan_of(repeats=1, settings=shell("echo ips: $OMP_NUM_THREADS$MKL_NUM_THREADS", env=own))
    monkeypatch.setenv("OMP_NUM_THREADS", "64")
    assert measure(plan)["baseline"].samples_per_s == 11 * count


def test_the_users_own_sitecustomize_still_runs_and_the_path_is_as_it_was():
    write("mine/sitecustomize.py", "RATE = 7")
    source = (
        "import sys, sitecustomize\nassert sys.path[1].endswith('mine')\nprint('ips:', sitecustomize.RATE)"
    )
    settings = python(source, env={"PYTHONPATH": "mine"})
    assert measure(plan_of(repeats=1, settings=settings))["baseline"].samples_per_s == 7


@pytest.mark.parametrize("command", [[sys.executable, "-I", "train.py"], ["sh", "run.sh"]])
def test_a_python_that_cannot_be_watched_is_noted(command):
    write("run.sh", f"PYTHONPATH=. {sys.executable} train.py")
    settings = python("print('ips: 1')") | {"command": command}
    assert "not watched" in measure(plan_of(repeats=1, settings=settings))["baseline"].notes[0]


def test_a_secret_in_a_files_name_is_not_recorded(monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hunter2-of-the-shell")
    write("hunter2-of-the-shell.txt", "")
    source = "import os\nopen(os.environ['HF_TOKEN'] + '.txt')\nprint('ips: 1')"
    assert "not watched" in measure(plan_of(repeats=1, settings=python(source)))["baseline"].notes[0]
    assert not any(b"hunter2" in path.read_bytes() for path in Path("results").rglob("*") if path.is_file())
