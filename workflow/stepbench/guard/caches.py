"""The libraries' caches, which a run may really fill: what is there can be fetched or built again.

A cache that is not opened still works. It is filled in the run's view, once for each point.
"""

import getpass
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

_OF_THE_HUB = ("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "TRANSFORMERS_CACHE")
_NAMED_BY = (
    *_OF_THE_HUB,
    *("HF_HOME", "HF_DATASETS_CACHE", "HF_MODULES_CACHE", "HF_XET_CACHE", "TIKTOKEN_CACHE_DIR"),
    *("TORCH_HOME", "TORCH_EXTENSIONS_DIR", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "CUDA_CACHE_PATH"),
    *("MIOPEN_CUSTOM_CACHE_DIR", "MIOPEN_USER_DB_PATH", "NUMBA_CACHE_DIR", "CUPY_CACHE_DIR"),
    *("JAX_COMPILATION_CACHE_DIR", "UV_CACHE_DIR", "PIP_CACHE_DIR"),
)
_NAME_OF_A_CACHE = re.compile(
    r"(?i)cache|hugging|triton|inductor|miopen|(?<![a-z])(hf|hub|torch|uv|pip)(?:home|[^a-z]|$)"
)
"""A variable may also name a folder that holds the user's own work, as in HF_HOME=/workspace."""
_IN_A_HUB = (".locks", "models--*", "datasets--*", "spaces--*")
_IN_THE_CACHE_FOLDER = (
    *("huggingface", "torch", "torch_extensions", "miopen", "comgr", "flashinfer"),
    *("matplotlib", "fontconfig", "uv", "pip"),
)
"""Not all of ~/.cache, since some trainers keep their checkpoints there."""
_IN_HOME = (".triton", ".nv", ".cupy", ".config/miopen")
_OF_PROFILERS = ("nvidia", "nsight-compute-lock")


def caches(env: Mapping[str, str], cwd: Path) -> list[Path]:
    """None of them holds the working folder, the home folder or the temporary one."""

    def named_by(variable: str, default: Path = cwd) -> Path:
        return cwd / os.path.expanduser(env[variable]) if env.get(variable) else default

    home, temporary = named_by("HOME", Path.home()), named_by("TMPDIR", Path("/tmp"))
    given = {variable: named_by(variable) for variable in _NAMED_BY if env.get(variable)}
    found = [
        *(folder for folder in given.values() if _NAME_OF_A_CACHE.search(folder.name)),
        *(given[each] / "hub" for each in ("HF_HOME", "TORCH_HOME") if each in given),
        *(given[each] / name for each in _OF_THE_HUB if each in given for name in _IN_A_HUB),
        *(named_by("XDG_CACHE_HOME", home / ".cache") / name for name in _IN_THE_CACHE_FOLDER),
        *(home / name for name in _IN_HOME),
        *(temporary / name for name in _OF_PROFILERS),
    ]
    with suppress(KeyError):  # A container's user may have no name.
        found.append(temporary / f"torchinductor_{getpass.getuser()}")
    guarded = [each.resolve() for each in (cwd, home, temporary)]
    real = (each.resolve() for each in found)
    return [each for each in real if not any(other.is_relative_to(each) for other in guarded)]
