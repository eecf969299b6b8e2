import gc
import os
import sys
from pathlib import Path

import pytest
import threadpoolctl
import torch

from stepbench.store import results_folder
from stepbench.workloads import own

# Two test workers share two cores, and the threads of OpenMP and BLAS spin while they wait for each other.
torch.set_num_threads(1)
threadpoolctl.threadpool_limits(1, "blas")
os.environ["GOMP_SPINCOUNT"] = "0"
# Scripts are started as `python` and `torchrun`.
os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path):
    # With the shared `monkeypatch`, a test that calls `undo` would be back in the checkout.
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path)
        # A command that is called in this process leaves its choice in the environment.
        patch.setenv(results_folder.CHOSEN, "")
        patch.delenv(results_folder.CHOSEN)
        yield


@pytest.fixture(autouse=True)
def torch_flags_as_they_were():
    yield
    for backend in ("math", "flash", "mem_efficient", "cudnn"):
        getattr(torch.backends.cuda, f"enable_{backend}_sdp")(True)
    if torch.are_deterministic_algorithms_enabled():
        torch.use_deterministic_algorithms(False)


@pytest.fixture
def corpus():
    """Real profiler files and logs, which are not part of the project."""
    if "STEPBENCH_CORPUS" not in os.environ:
        pytest.skip("STEPBENCH_CORPUS names no folder of real profiler files")
    return Path(os.environ["STEPBENCH_CORPUS"])


def pytest_configure(config):
    """All other tests are written for a machine without a GPU."""
    if config.option.markexpr != "gpu":
        os.environ["CUDA_VISIBLE_DEVICES"] = ""


def pytest_collection_finish():
    """A class is planned in a fork of this process, where both of these would be paid for each time."""
    own._distributions()
    gc.freeze()


def pytest_collection_modifyitems(items):
    """The longest tests go first, or one worker would be left alone with them at the end."""
    items.sort(key=lambda item: "test_random_interrupts" not in item.name)
