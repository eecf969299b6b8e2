"""`commit`, `python`, the gate and bisection, on real repositories. A stand-in script prints its speed."""

import json
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from repositories import commit, git
from stepbench.errors import InputError
from stepbench.report.reasons import gate
from sweeps import SUPPORT, measure, plan_experiment, plan_script, run_job, stepbench, sweep, write_config

PRINTS = {"command": ["python", "train.py"], "metric": "ips: ([0-9.]+)"}
TRAIN = "from speed import SPEED\nprint('ips:', SPEED * float(open('data/factor').read()))\n"


@pytest.fixture(autouse=True)
def in_a_repository(in_an_empty_folder, monkeypatch):
    Path("my project/data").mkdir(parents=True)
    monkeypatch.chdir("my project")
    Path("data/factor").write_text("1")
    git("init")


def rates(commits, settings=None):
    plan = plan_experiment(
        "command", settings=PRINTS | (settings or {}), matrix={"commit": commits}, repeats=1
    )
    return [row.samples_per_s or f"{row.status}: {row.reason}" for row in measure(plan).rows]


def state():
    files = (
        path
        for path in Path().rglob("*")
        if path.is_file() and path.parts[0] not in ("results", "sweep.yaml")
    )
    return {path: path.read_bytes() for path in files}


def test_a_point_runs_at_its_commit_and_leaves_the_working_tree_as_it_was():
    Path("model.pt").write_bytes(b"x" * 2**21)
    Path("log.txt").write_text("mine")
    writes = (
        "open('model.pt', 'a').write('y'); open('data/new', 'w'); import os; os.system('echo >log.txt')\n"
    )
    first = commit(train=TRAIN + writes, speed="SPEED = 100")
    commit(speed="SPEED = 50")
    Path("speed.py").write_text("SPEED = 7")
    before = state()
    assert rates([first, "HEAD"]) == [100, 50]
    assert state() == before


@pytest.mark.parametrize(
    "saves",
    [
        "open('out/7/big', 'w')",
        pytest.param("import torch; torch.save(1, 'out/7/big')", marks=pytest.mark.slow),
    ],
)
def test_untracked_files_can_be_written_and_removed_and_stay_as_they_were(saves):
    for number in range(150):
        Path(f"out/{number}").mkdir(parents=True)
        Path(f"out/{number}/big").write_text("mine")
    changes = (
        "import os, shutil; shutil.rmtree('out/1'); os.remove('out/2/big'); os.rename('out/3/big', 'out/new')"
    )
    commit(
        train=f"{TRAIN}{saves}\n{changes}\nassert open('out/new').read() == open('out/4/big').read()",
        speed="SPEED = 100",
    )
    before = state()
    assert rates(["HEAD"]) == [100]
    assert state() == before


def test_new_commits_and_new_data_are_measured_and_an_edit_is_not():
    commit(train=TRAIN, speed="SPEED = 100")
    assert rates(["HEAD"]) == [100]
    Path("train.py").write_text("raise SystemExit(1)")
    assert rates(["HEAD"]) == [100] and len(list(Path("results/runs").iterdir())) == 1
    Path("data/factor").write_text("2.0")
    assert rates(["HEAD"]) == [200]
    commit(speed="SPEED = 30")
    assert rates(["HEAD"]) == [60]


def test_data_beside_the_repository_and_whole_paths_are_found(monkeypatch):
    Path("../factor").write_text("3")
    commit(train=TRAIN.replace("data/", "../"), src__speed="SPEED = 100")
    Path("src/speed.py").write_text("SPEED = 7")
    Path("train.py").write_text("print('ips: 1')")
    monkeypatch.setenv("PYTHONPATH", str(Path("src").absolute()))
    assert rates(["HEAD"], {"command": ["python", str(Path("train.py").absolute())]}) == [300]


def test_a_script_that_names_the_working_tree_finds_the_commit_there():
    commit(train=f"import sys; sys.path.insert(0, {str(Path.cwd())!r})\n{TRAIN}", speed="SPEED = 100")
    Path("speed.py").write_text("SPEED = 7")
    assert rates(["HEAD"]) == [100]


def test_a_commit_has_its_own_programs_and_history_and_lacks_later_files():
    Path("run.sh").write_text("#!/bin/sh\n[ -e later ] || echo ips: $(git log -1 --format=%s)\n")
    Path("run.sh").chmod(0o755)
    git("add", "run.sh")
    first = commit("5")
    Path("run.sh").write_text("#!/bin/sh\n[ -e later/module.py ] && echo ips: 9\n")
    git("add", "run.sh")
    commit(later__module="")
    assert rates([first, "HEAD"], {"command": ["./run.sh"]}) == [5, 9]


def test_a_submodule_is_at_the_commit_that_was_pinned(monkeypatch):
    git("init", "../library")
    with monkeypatch.context() as there:
        there.chdir("../library")
        commit(speed="SPEED = 100")
    git("submodule", "add", "../library")
    commit(train=TRAIN.replace("speed", "library.speed"))
    Path("library/speed.py").write_text("SPEED = 7")
    assert rates(["HEAD"]) == [100]


@pytest.mark.parametrize(
    ("workload", "settings", "message"),
    [
        ("command", PRINTS | {"commit": "mian"}, "has no revision 'mian'"),
        ("command", PRINTS | {"commit": "--all"}, "has no revision '--all'"),
        ("command", PRINTS | {"commit": "HEAD", "writes": ".."}, "holds the whole working tree"),
        ("bert", {"commit": "HEAD"}, "`bert` is built in"),
        ("command", PRINTS | {"python": "nowhere"}, "neither a program nor an environment's folder"),
        ("command", PRINTS | {"python": "~nobody-here/python"}, "neither a program nor"),
        ("command", PRINTS | {"python": "true"}, "does not answer as a Python"),
    ],
)
def test_a_revision_or_an_interpreter_that_is_not_there_is_refused(workload, settings, message):
    commit(train=TRAIN)
    with pytest.raises(InputError, match=message):
        plan_experiment(workload, settings=settings)


def test_settings_of_those_names_stay_with_a_command_or_a_class_that_has_them():
    (point,) = plan_experiment(
        "command", settings=PRINTS | {"command": ["{python}", "{commit}"], "python": "a", "commit": "b"}
    ).points.values()
    assert (point.argv, point.checkout, point.interpreter) == (["a", "b"], None, None)
    text = (SUPPORT / "planted.py").read_text()
    Path("own.py").write_text(
        text.replace(
            "Workload.Settings):",
            "Workload.Settings):\n        commit: int = 3\n        python: str = 'x'",
            1,
        )
    )
    (point,) = plan_experiment("own.py:Planted").points.values()
    assert (point.settings["commit"], point.checkout, point.interpreter) == (3, None, None)


def environment(folder, **packages):
    venv.create(folder, symlinks=True)
    site = next(Path(folder).glob("lib/*/site-packages"))
    for name, text in packages.items():
        (site / name.replace("_", ".")).write_text(text)


def test_a_point_runs_in_its_environment_or_says_that_it_did_not():
    environment("env", speed_py="SPEED = 40")
    Path("train.py").write_text(TRAIN)
    Path("run.sh").write_text("python train.py")
    for command in (["python3", "train.py"], ["sh", "run.sh"]):
        assert rates([None], {"python": "env", "command": command}) == [40]
    Path("speed.py").write_text("SPEED = 7")
    plan = plan_experiment(
        "command", settings=PRINTS | {"python": "env/bin/python", "command": [sys.executable, "train.py"]}
    )
    assert run_job(plan).result.status == "no_effect"
    with pytest.raises(InputError, match="env lacks torch, accelerate"):
        plan_experiment("bert", settings={"python": "env"})


@pytest.mark.slow
def test_a_script_needs_only_torch_in_its_environment():
    environment("env")
    site, ours = next(Path("env").glob("lib/*/site-packages")), Path(sysconfig.get_path("purelib"))
    for name in ("torch", "torchgen", "functorch", "sympy", "mpmath", "networkx", "typing_extensions.py"):
        (site / name).symlink_to(ours / name)
    plan = plan_script(variants={"ours": {}, "bare": {"python": "env"}}, parity=True)
    assert [(row.status, row.parity and row.parity.state) for row in sweep(plan).values()] == [
        ("ok", None),
        ("ok", "pass"),
    ]


@pytest.mark.slow
def test_a_class_runs_at_its_commit_and_in_another_environment():
    environment("env", ours_pth=sysconfig.get_path("purelib"))
    shutil.copy(SUPPORT / "revised.py", ".")
    text = Path("revised.py").read_text()
    old = commit(revised=text)
    commit(
        revised=text.replace("return loss", "return 2 * loss").replace(
            "width: int", "depth: int = 1\n        width: int"
        )
    )
    Path("revised.py").write_text(text)
    variants = {"old": {"commit": old}, "new": {"commit": "HEAD"}, "elsewhere": {"python": "env"}}
    rows = sweep(
        plan_experiment(
            "revised.py:Revised", settings={"steps": 2, "parity_steps": 4}, variants=variants, repeats=1
        )
    )
    assert rows["new"].results[0].figures.first_loss == pytest.approx(
        2 * rows["old"].results[0].figures.first_loss
    )
    assert (rows["new"].results[0].settings["depth"], rows["elsewhere"].parity.state) == (1, "pass")


@pytest.mark.parametrize(
    ("speed", "complaint"), [(100, ""), (120, ""), (90, "slower than"), ("1 / 0", "crashed")]
)
def test_the_gate_fails_what_is_slower_or_cannot_be_judged(speed, complaint):
    commit(
        train=TRAIN.replace("print(", "import random\nprint(").replace(
            "SPEED *", "random.gauss(SPEED, 0.01) *"
        ),
        speed="SPEED = 100",
    )
    commit(speed=f"SPEED = {speed}")
    found = gate(
        measure(
            plan_experiment(
                "command", settings=PRINTS, matrix={"commit": ["HEAD~", "HEAD"]}, fail_on="slower"
            )
        )
    )
    assert [complaint in each for each in found] == [True] * bool(complaint)


@pytest.mark.slow
def test_bisect_passes_over_a_broken_commit_confirms_its_answer_and_resumes():
    noisy = TRAIN.replace("print(", "import random\nprint(").replace("SPEED *", "random.gauss(SPEED, 0.01) *")
    good = commit(train=noisy, speed="SPEED = 100")
    commits = [commit(speed=f"SPEED = {speed}") for speed in (100, 100, "(", 100, 70, 70)]
    experiments = {"e": {"workload": "command", "settings": PRINTS}}
    write_config({"machine_card": False, "experiments": experiments}, "stepbench.yaml")
    done = stepbench("bisect", good, "HEAD")
    assert (done.returncode, done.stdout.splitlines()[-1]) == (0, commits[4]), done.stdout
    assert "passed over: crashed" in done.stdout and f"its parent {commits[3][:12]}" in done.stdout
    runs = sorted(Path("results/runs").glob("*/*"))
    assert stepbench("bisect", good, "HEAD").stdout == done.stdout
    assert sorted(Path("results/runs").glob("*/*")) == runs
    assert stepbench("bisect", good, commits[1]).returncode == 1
    assert "name the good commit first" in stepbench("bisect", "HEAD", good).stdout

    broken, slowest = commit(speed="SPEED = ("), commit(speed="SPEED = 40")
    command = [sys.executable, "-m", "stepbench", "bisect", "--json", commits[-1], slowest]
    answer = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    assert (answer["first_slower_commit"], answer["other_suspects"]) == (slowest, [broken])
