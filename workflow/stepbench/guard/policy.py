"""What a supervisor is told about the run that it guards."""

import os
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Policy:
    """Every path is absolute, and holds no symbolic link."""

    layer: str
    """The folder that takes what the run writes. All ranks of a run share it."""
    local: str
    """A folder on this host, for the journal and the counters."""
    prepared: str | None = None
    """Where the layer is kept once training begins, for the point's later launches to start from."""
    writable: list[str] = field(default_factory=list)
    """The folders that the run may really change. One that ends in `--*` stands for all that begin so."""
    temporary: list[str] = field(default_factory=list)
    """The folders in which a private temporary file is really made, such as /tmp and /dev/shm."""
    own_layer: str | None = None
    """In a run on several nodes, this folder takes what is written to this node's own disks."""
    mounts: dict[str, bool] = field(default_factory=dict)
    """In such a run, says for each mount point whether the nodes share it, and so `layer`."""


def is_inside(path: str, folder: str) -> bool:
    return (path + "/").startswith(os.path.join(folder, ""))
