"""Which environment variables matter to a run."""

import re
from collections.abc import Mapping
from pathlib import PurePath

from stepbench import backends
from stepbench.store.masking import is_a_secret_name, masked_by_name

_OF_ANY_DEVICE = (
    "(UCX|TORCH|TORCHINDUCTOR|TORCHDYNAMO|PYTORCH|ATEN|TRITON|MUSA|FLAGS|XLA)_.*",
    "FI_PROVIDER",
    "LD_PRELOAD",
)
_TUNING = re.compile(
    "|".join([*_OF_ANY_DEVICE, *(name for backend in backends.every() for name in backend.tuning_variables)])
)
_VISIBILITY = {name for backend in backends.every() for name in backend.visibility_variables}
_NOT_TUNING = re.compile(r".*_(VISIBLE_DEVICES|NUM_THREADS|HOME|PATH|ROOT|DIR)")
THREAD_COUNTS = (
    *(f"{library}_NUM_THREADS" for library in ("OMP", "MKL", "OPENBLAS", "GOTO", "NUMEXPR")),
    "VECLIB_MAXIMUM_THREADS",
)
_WATCHED = re.compile(
    r"(ACCELERATE|FSDP|DEEPSPEED|JAX|OPENBLAS|BLIS)_.*|.*_NUM_THREADS|TOKENIZERS_PARALLELISM"
    r"|PYTHON(PATH|OPTIMIZE|DEVMODE|MALLOC|TRACEMALLOC|_GIL|_JIT)|LD_LIBRARY_PATH"
)
_OF_THE_MOMENT = re.compile(
    r"(SLURM|SRUN|SBATCH|SNAKEMAKE|STEPBENCH).*|(SSH|XDG|TMUX|PYTEST|GITHUB|CI)(_.*)?|.*_(NUM|MAXIMUM)_THREADS"
    r"|TE?MP(DIR)?|(OLD)?PWD|(PYTHON)?PATH|SHLVL|_|TERM|HOSTNAME|COLUMNS|LINES|DISPLAY|RANDOM"
)
"""These differ from one shell or job to the next, or are watched in another way."""


def thread_counts(environ: Mapping[str, str], own: Mapping[str, str]) -> dict[str, str]:
    """Gives the thread counts of the shell or `env`. Unset ones follow OpenMP's, as torch prefers MKL's."""
    counts: dict[str, str] = {}
    for layer in (environ, own):
        given = {name: layer[name] for name in THREAD_COUNTS if layer.get(name)}
        if openmp := given.get("OMP_NUM_THREADS"):
            counts = dict.fromkeys(THREAD_COUNTS, openmp.partition(",")[0])
        counts |= given
    return counts


def telling(counts: Mapping[str, str]) -> dict[str, str]:
    """Drops the thread counts that only repeat OpenMP's."""
    openmp = counts.get("OMP_NUM_THREADS")
    return {name: count for name, count in counts.items() if name == "OMP_NUM_THREADS" or count != openmp}


def watched(environ: Mapping[str, str], own: Mapping[str, str], is_users_code: bool) -> dict[str, str]:
    """Gives further variables whose change makes new runs. They stay out of first ids, as released."""
    counts = thread_counts(environ, own)
    return masked_by_name(
        {
            name: value
            for name, value in sorted(environ.items())
            if name not in own
            and (
                counts.get(name) == value
                if name in THREAD_COUNTS
                # A first id holds only the last library of the list.
                else name == "LD_PRELOAD" or (is_users_code and _WATCHED.fullmatch(name))
            )
        }
    )


def inherited(environ: Mapping[str, str]) -> dict[str, str]:
    """Gives the shell's variables that can change a run's speed. They enter first ids and records."""
    return masked_by_name(
        {
            name: PurePath(value).name if value.startswith("/") else value
            for name, value in sorted(environ.items())
            if _TUNING.fullmatch(name) and not _NOT_TUNING.fullmatch(name) and name not in _VISIBILITY
        }
    )


def is_the_users(name: str) -> bool:
    """Says whether a variable that a script reads may change its work. A new token or terminal does not."""
    return not (_OF_THE_MOMENT.fullmatch(name) or name in _VISIBILITY or is_a_secret_name(name))


def defaults() -> dict[str, str]:
    """Gives the variables that every run gets, unless the shell sets them."""
    return {name: value for backend in backends.every() for name, value in backend.default_variables.items()}
