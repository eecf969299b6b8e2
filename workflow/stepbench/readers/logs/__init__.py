"""A training log, or a run's folder -> one `TrainingLog`. The format is told from the content.

Event files and tables go to the reader in `general/`. So does console text, unless it is in a `known` format.
"""

from pathlib import Path

from stepbench.readers.files import naming
from stepbench.readers.logs.known import FORMATS
from stepbench.records import MAX_UNPACKED_MB, LogFields, TrainingLog

__all__ = ["ANY_FORMAT", "FORMATS", "read_log"]

ANY_FORMAT = "auto"


def read_log(
    path: Path, format: str | None = None, limit_mb: int = MAX_UNPACKED_MB, named: LogFields | None = None
) -> TrainingLog:
    """`format` insists on a known format. `named` has the fields that the user has chosen."""
    from stepbench.readers.logs.general import files, folders  # Planning needs only the names above.

    format, named = None if format == ANY_FORMAT else format, named or LogFields()

    def read(paths: list[Path]) -> TrainingLog:
        return files.read(paths, format, limit_mb, named)

    with naming(path):
        return folders.read(path, read) if path.is_dir() else read([path])
