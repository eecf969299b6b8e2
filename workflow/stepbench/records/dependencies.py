"""What runs turned out to depend on, beside what their first id covers."""

from msgspec import Struct

from stepbench.records.files import Stored


class FileState(Struct, frozen=True, array_like=True):
    """Describes a file at one moment. With a size of -1 there was no such file."""

    size: int = -1
    mtime_ns: int = -1
    ctime_ns: int = -1
    digest: str = ""
    """A large file has none."""


class Dependencies(Stored):
    """Holds what runs of a point depended on. Paths are from the config's folder, unless far from it."""

    point: str
    shell: dict[str, str]
    files: dict[str, FileState]
    variables: dict[str, str] = {}
    """Holds a digest of each exported variable that the user's code read."""


class Products(Stored):
    """Lists the files that a run wrote. No run depends on one."""

    paths: list[str]
