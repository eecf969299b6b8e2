import subprocess
from pathlib import Path

import pytest
import torch


@pytest.fixture(scope="session")
def shim(tmp_path_factory):
    built, folder = tmp_path_factory.mktemp("shim") / "fake_cuda.so", Path(torch.__file__).parent
    libraries = [f"-L{folder}/lib", "-lc10", "-ltorch_cpu", f"-Wl,-rpath,{folder}/lib"]
    source = Path(__file__).with_name("fake_cuda.cpp")
    subprocess.run(
        ["g++", "-std=c++20", "-shared", "-fPIC", source, "-o", built, f"-I{folder}/include", *libraries],
        check=True,
    )
    return built


@pytest.fixture
def fake_cuda(request, monkeypatch):
    """The processes that a test starts can make fake `cuda` tensors."""
    if not torch.backends.cuda.is_built():
        monkeypatch.setenv("LD_PRELOAD", str(request.getfixturevalue("shim")))
    elif not torch.cuda.is_available():
        pytest.skip("a CUDA build of torch takes no shim, and fakes no GPU where it sees none")
