"""Builds the kit, and uses it where there is only torch and no package index."""

import importlib.metadata
import platform
import runpy
import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from sweeps import ROOT, table

BUILD, INSTALL = (runpy.run_path(str(ROOT / "offline" / name)) for name in ("build.py", "install.py"))
CARRIED = {"numpy": [], "pydantic": ["pydantic-core==2.50"], "pydantic-core": [], "scipy": ["numpy>=1.26"]}
NEEDS = ["torch>=2.11.0a0", "pydantic>=2.10", "scipy"]


@pytest.mark.parametrize(
    ("image", "taken"),
    [
        ({}, ["numpy", "pydantic", "pydantic-core", "scipy"]),
        ({"numpy": "1.26.4", "pydantic": "2.11"}, ["scipy"]),
        ({"scipy": "1.11", "pydantic": "2.9", "pydantic-core": "2.23"}, ["pydantic", "pydantic-core"]),
    ],
)
def test_only_what_the_image_lacks_is_taken_from_the_kit(image, taken):
    assert INSTALL["lacking"](NEEDS, CARRIED, (image | {"torch": "2.11.0a0+abc.nv26.1"}).get) == taken


@pytest.mark.parametrize(("torch", "said"), [(None, "has no torch"), ("2.4.1", "has torch 2.4.1")])
def test_a_torch_that_does_not_fit_is_named_and_never_replaced(torch, said):
    with pytest.raises(SystemExit, match=f"needs torch>=2.11.0a0, .* {said}"):
        INSTALL["lacking"](NEEDS, CARRIED, {"torch": torch}.get)


def test_a_wheels_needs_are_those_on_the_named_python_and_machine():
    needs = ["old; python_version < '3.13'", "new>=2; python_version >= '3.13'", "docs; extra == 'docs'"]
    needs += ["arm; platform_machine == 'aarch64'", "windows; os_name == 'nt'", "PuLP"]
    with zipfile.ZipFile("a.whl", "w") as wheel:
        wheel.writestr("a-1.dist-info/METADATA", "".join(f"Requires-Dist: {each}\n" for each in needs))
    found = BUILD["Target"]("3.13", "aarch64").requirements(Path("a.whl"), ())
    assert list(map(str, found)) == ["new>=2", "arm"]


def image_with_only_torch(folder):
    """Gives a Python without pip. It has links to this environment's torch, and to what that needs."""
    venv.create(folder, symlinks=True)
    site, waiting = Path(sysconfig.get_path("purelib", "venv", {"base": folder})), ["torch"]
    while waiting:
        package = importlib.metadata.distribution(waiting.pop())
        for top in {file.parts[0] for file in package.files} - {
            "..",
            "__pycache__",
        }:
            if not (site / top).exists():
                (site / top).symlink_to(package.locate_file(top))
        needs = map(Requirement, package.requires or [])
        waiting += [each.name for each in needs if not each.marker or each.marker.evaluate({"extra": ""})]
    return folder / "bin/python"


def build(*options):
    target = [f"--python={platform.python_version()}", f"--machine={platform.machine()}"]
    subprocess.run([sys.executable, ROOT / "offline/build.py", *target, "--out=built", *options], check=True)
    return Path("built")


@pytest.mark.slow
@pytest.mark.long
def test_the_kit_takes_under_50_mb():
    assert sum(each.stat().st_size for each in build().rglob("*")) < 50e6


@pytest.mark.install
def test_the_kit_installs_beside_torch_alone_and_runs_ab_and_the_gpu_check(tmp_path):
    def there(*command):
        env = {"PATH": f"{kit}/bin:{python.parent}:/usr/bin:/bin", "HOME": str(tmp_path), "PIP_NO_INDEX": "1"}
        return subprocess.run(command, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)

    kit, python = build("--quick").rename(tmp_path / "the kit"), image_with_only_torch(tmp_path / "image")
    before = set(Path("image").rglob("*"))
    assert "No module named 'numpy'" in there("python", "-c", "import numpy").stdout

    assert (done := there("python", kit / "install.py")).returncode == 0, done.stdout
    assert set(Path("image").rglob("*")) == before and not list(kit.glob("env/lib/*/site-packages/torch*"))
    done = there("gpu-check", "--on-cpu", "profilers", "-k", "torch")
    assert done.returncode == 0 and "\npassed " in Path("gpu-check.txt").read_text(), done.stdout
    shutil.copy(ROOT / "examples/train.py", ".")
    commands = ["python train.py --width=32", "python train.py --width=32 --fused"]
    done = there("stepbench", "ab", *commands, "--repeats=1", "--steps=5")
    assert done.returncode == 0, done.stdout
    assert table("summary")[1]["parity"] == "pass" and list(Path("results/plots").glob("*.png"))
    # An interval needs what is left of SciPy. Student's t is 4.303 here, and the standard error is 1.
    margin = "from stepbench.analysis.statistics import *; print(margin_of_the_mean([0, 0, 3]))"
    assert there(kit / "env/bin/python", "-c", margin).stdout.startswith("4.30")
