"""Lists the files of a run's folder that may be its logs or its settings."""

import itertools
import re
from pathlib import Path

from stepbench.errors import InputError

EVENTS = "tfevents"
_LOG = re.compile(
    rf"{EVENTS}|\.(jsonl|csv|log|out|err|txt)(\.gz)?$|(scalars|\.log|trainer_state)\.json$|metrics/.*loss"
)
SETTINGS = re.compile(r"(args|config|hparams)\.(json|ya?ml)$")
_MOST_LOGS = 200


def files_of(path: Path) -> list[Path]:
    """Lists all that reading a log, or a run's folder, may open."""
    if not path.is_dir():
        return [path]
    named = ((each, each.relative_to(path).as_posix()) for each in path.rglob("*"))
    fitting = (
        each for each, name in named if (_LOG.search(name) or SETTINGS.search(name)) and each.is_file()
    )
    if len(found := sorted(itertools.islice(fitting, _MOST_LOGS + 1))) > _MOST_LOGS:
        raise InputError(f"holds over {_MOST_LOGS} files that may be logs; name one run's folder, or its log")
    return found
