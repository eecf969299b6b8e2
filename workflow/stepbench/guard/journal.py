"""What the supervisors of one run tell each other and the launcher, through an append-only file."""

import os
from enum import StrEnum


class Topic(StrEnum):
    TEMPORARY = "t"
    """The run really made this temporary file or folder."""
    READ = "r"
    """The run opened this file for reading."""
    REFUSAL = "x"
    """A sentence on a call that could not be redirected, and so failed."""
    NOTE = "n"
    """A sentence on what the guard cost the run."""
    BEGAN = "b"
    """The run has taken its first step."""


class Journal:
    def __init__(self, folder: str) -> None:
        self._file = os.open(f"{folder}/journal", os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o600)
        self._read_to = 0

    def add(self, topic: Topic, text: str = "") -> None:
        os.write(self._file, os.fsencode(f"{topic}{text}\0"))

    def news(self) -> list[tuple[str, str]]:
        """The topic and the text of each entry that was added since the last call."""
        if not os.pread(self._file, 1, self._read_to):
            return []
        added = os.pread(self._file, os.fstat(self._file).st_size - self._read_to, self._read_to)
        whole = added[: added.rfind(b"\0") + 1]
        self._read_to += len(whole)
        return [(entry[0], entry[1:]) for entry in os.fsdecode(whole).split("\0")[:-1]]

    def close(self) -> None:
        os.close(self._file)
