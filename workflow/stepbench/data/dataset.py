"""What every kind of dataset offers to the planner and to the extraction jobs."""

import importlib
import re
from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

from stepbench.data.shards import Columns
from stepbench.records import Values
from stepbench.settings.base import Schema

KINDS = ("text", "images", "speech")
"""Each is a module of this package that defines `Source`."""


@dataclass
class Extraction:
    """Holds the state of the job that extracts one part of a feature set."""

    folder: Path
    """The config's folder."""
    home: Path
    """The feature set's folder, for what all its parts share."""
    shape: Values
    part: int
    threads: int
    progress: Callable[[float], None] = lambda share: None
    facts: Values = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)


class Dataset(Schema):
    revision: ClassVar[int] = 1
    """Raise it whenever a change alters the features."""
    sample_note: ClassVar[str]

    kind: str

    @classmethod
    @abstractmethod
    def sample(cls) -> "Dataset":
        """Gives the built-in dataset of this kind, which needs no network."""

    @abstractmethod
    def survey(self, folder: Path) -> tuple[Values, int]:
        """Gives all that decides the features, free of paths, and the number of parts to extract."""

    @abstractmethod
    def extract(self, job: Extraction) -> Iterator[Columns]:
        """Yields one part's rows, in blocks of bounded size."""


def dataset_class(kind: str) -> type[Dataset]:
    source: type[Dataset] = importlib.import_module(f"stepbench.data.{kind}").Source
    return source


def locate(folder: Path, path: str) -> Path:
    return folder / Path(path).expanduser()


def is_hub_name(name: str) -> bool:
    return bool(re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", name))
