"""The libraries' caches, which a run may really fill: what is there can be fetched or built again."""

import getpass
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

_NAMED_BY = (
    *("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_DATASETS_CACHE", "HF_MODULES_CACHE", "HF_XET_CACHE"),
    *("TRANSFORMERS_CACHE", "TIKTOKEN_CACHE_DIR", "TORCH_EXTENSIONS_DIR", "TORCHINDUCTOR_CACHE_DIR"),
    *("TRITON_CACHE_DIR", "CUDA_CACHE_PATH", "MIOPEN_CUSTOM_CACHE_DIR", "MIOPEN_USER_DB_PATH"),
    *("NUMBA_CACHE_DIR", "CUPY_CACHE_DIR", "JAX_COMPILATION_CACHE_DIR", "UV_CACHE_DIR", "PIP_CACHE_DIR"),
)
_IN_HF_HOME = ("hub", "datasets", "modules", "xet", "assets", "metrics", "evaluate")
_IN_TORCH_HOME = ("hub", "kernels")
_IN_THE_CACHE_FOLDER = (
    "torch_extensions",
    "miopen",
    "comgr",
    "flashinfer",
    "matplotlib",
    "fontconfig",
    "uv",
    "pip",
)
"""Not all of ~/.cache, since some trainers keep their checkpoints there."""
_IN_HOME = (".triton", ".nv", ".cupy", ".config/miopen")
_OF_PROFILERS = ("nvidia", "nsight-compute-lock")


def caches(env: Mapping[str, str], cwd: Path) -> list[Path]:
    """A variable that names the working folder, the home folder or one above them opens nothing."""

    def folder(variable: str, default: Path) -> Path:
        return cwd / env[variable] if env.get(variable) else default

    home, temporary = folder("HOME", Path.home()), folder("TMPDIR", Path("/tmp"))
    common = folder("XDG_CACHE_HOME", home / ".cache")
    found = [
        *(cwd / env[variable] for variable in _NAMED_BY if env.get(variable)),
        *(folder("HF_HOME", common / "huggingface") / name for name in _IN_HF_HOME),
        *(folder("TORCH_HOME", common / "torch") / name for name in _IN_TORCH_HOME),
        *(common / name for name in _IN_THE_CACHE_FOLDER),
        *(home / name for name in _IN_HOME),
        *(temporary / name for name in _OF_PROFILERS),
    ]
    with suppress(KeyError):  # A container's user may have no name.
        found.append(temporary / f"torchinductor_{getpass.getuser()}")
    guarded = [each.resolve() for each in (cwd, home, temporary)]
    real = (each.resolve() for each in found)
    return [each for each in real if not any(other.is_relative_to(each) for other in guarded)]
