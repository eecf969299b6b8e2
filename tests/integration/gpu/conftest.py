"""check.py runs this folder, one part to a file, in the order of their importance.

A test that takes `device` also runs on the CPU among the slow tests, at a small size. A part must end within
8 minutes on a GPU, so a new test that takes minutes needs a file of its own.
"""

import warnings

import pytest
import torch

from stepbench.hardware.machine import probe


@pytest.fixture(
    params=[pytest.param("cuda", marks=pytest.mark.gpu), pytest.param("cpu", marks=pytest.mark.slow)]
)
def device(request, monkeypatch):
    if request.param == "cpu":  # Small models gain nothing from threads, and other tests share the cores.
        monkeypatch.setenv("OMP_NUM_THREADS", "1")
    return request.param


@pytest.fixture
def here():
    return probe()


@pytest.fixture(autouse=True)
def with_a_gpu(request):
    """A check that can run nothing must not pass."""
    if not request.node.get_closest_marker("gpu"):
        return
    if request.config.option.markexpr != "gpu":
        pytest.skip("`make gpu-check` runs the tests that need a GPU")
    with warnings.catch_warnings(record=True, action="always") as causes:
        if not torch.cuda.is_available():
            said = "".join(f" {each.message}" for each in causes)
            pytest.exit(f"torch {torch.__version__} can use no GPU here.{said}", returncode=1)


def pytest_terminal_summary(terminalreporter):
    reports = [each for state in ("passed", "failed") for each in terminalreporter.getreports(state)]
    if figures := [(each.head_line, *figure) for each in reports for figure in each.user_properties]:
        terminalreporter.section("figures")
        for test, name, value in figures:
            terminalreporter.line(f"{test}: {name}: {value}")
