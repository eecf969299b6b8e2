"""Which environment variables matter to a run."""

import re
from collections.abc import Mapping
from pathlib import PurePath

from stepbench.hardware import backends
from stepbench.masking import masked_by_name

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


def inherited(environ: Mapping[str, str]) -> dict[str, str]:
    """The variables of the user's shell that can change a run's speed. They enter run ids and records."""
    return masked_by_name(
        {
            name: PurePath(value).name if value.startswith("/") else value
            for name, value in sorted(environ.items())
            if _TUNING.fullmatch(name) and not _NOT_TUNING.fullmatch(name) and name not in _VISIBILITY
        }
    )


def defaults() -> dict[str, str]:
    """The variables that every run gets, unless the shell sets them."""
    return {name: value for backend in backends.every() for name, value in backend.default_variables.items()}
