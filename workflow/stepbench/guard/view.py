"""Decides, for each kind of change, where a run's call may really act."""

import errno
import os
import shutil

from stepbench.guard import prepared
from stepbench.guard.journal import Journal, Topic
from stepbench.guard.layers import Layers, NodeLayers
from stepbench.guard.policy import Policy, is_inside
from stepbench.guard.resolver import Entry, Resolver

_NOTEWORTHY_COPY_BYTES = 2**30
_CURE = "list its folder under `writes` if the run may really change it"


class View:
    """Each method returns a real place that is safe to change, or raises what the call would raise alone."""

    def __init__(self, policy: Policy, journal: Journal) -> None:
        self.policy, self._journal = policy, journal
        self.layers = (
            NodeLayers(policy.layer, policy.own_layer, policy.mounts)
            if policy.own_layer
            else Layers(policy.layer, policy.prepared)
        )
        self.resolver = Resolver(policy, self.layers, journal)
        self._is_preparing = bool(policy.prepared and not os.path.exists(policy.prepared))

    def to_write(self, entry: Entry, with_content: bool = True) -> str:
        if entry.status and not entry.is_writable and not os.access(entry.place, os.W_OK):
            raise _error(errno.EACCES)
        return self.to_change(entry, with_content)

    def to_change(self, entry: Entry, with_content: bool = True) -> str:
        if not entry.status:
            raise _error(errno.ENOENT)
        if entry.is_writable or is_inside(entry.place, self.layers.top_of(entry.path)):
            return entry.place
        if with_content and entry.status.st_size > _NOTEWORTHY_COPY_BYTES:
            if entry.status.st_size > shutil.disk_usage(os.path.dirname(self.layers.top)).free:
                raise self.refusal(entry, OSError(errno.ENOSPC, "there is no room for a copy of it"))
            self._journal.add(
                Topic.NOTE,
                f"it opens {entry.path} for writing, so each launch copies that file's "
                f"{entry.status.st_size / 2**30:.1f} GiB; open it read-only, or list its "
                "folder under `writes`",
            )
        try:
            return self.layers.copy_up(entry.path, with_content)
        except OSError as error:
            raise self.refusal(entry, error) from None

    def to_create(self, entry: Entry) -> str:
        if entry.status:
            raise _error(errno.EEXIST)
        if entry.is_writable:  # The run may have made the folders above a cache only in its view.
            os.makedirs(os.path.dirname(entry.path), exist_ok=True)
        return self._slot(entry)

    def to_remove(self, entry: Entry) -> str:
        if not entry.status:
            raise _error(errno.ENOENT)
        return self.to_replace(entry)

    def to_replace(self, entry: Entry) -> str:
        place = self._slot(entry)
        if entry.is_folder and not entry.is_writable:
            self.layers.list_folder(entry.path)  # Its stub would pass for an empty folder.
        return place

    def to_move(self, entry: Entry, target: Entry) -> str:
        place = self.to_remove(entry)
        if entry.is_writable:
            return place
        if not target.is_writable:
            if self.layers.top_of(entry.path) != self.layers.top_of(target.path):  # They are two disks.
                raise _error(errno.EXDEV)
            return self.layers.make_movable(entry.path)
        if entry.is_folder:  # A stub must not leave the layer. Programs answer this error by copying.
            raise _error(errno.EXDEV)
        return self.to_change(entry)

    def keep_prepared_data(self) -> None:
        """Keeps what the run has made so far for the point's later launches."""
        self._journal.add(Topic.BEGAN)
        if not (self._is_preparing and self.policy.prepared):
            return
        self._is_preparing = False
        prepared.keep(self.layers)

    def refusal(self, entry: Entry, error: OSError) -> OSError:
        """Notes why the guard makes a call fail that would have worked without it."""
        self._journal.add(
            Topic.REFUSAL, f"its use of {entry.path} cannot be redirected ({error.strerror}); {_CURE}"
        )
        return error

    def _slot(self, entry: Entry) -> str:
        if entry.is_writable:
            return entry.place
        folder = os.path.dirname(entry.path)
        if os.path.isdir(folder) and not os.access(folder, os.W_OK):
            raise _error(errno.EROFS if os.statvfs(folder).f_flag & os.ST_RDONLY else errno.EACCES)
        try:
            slot = self.layers.slot(entry.path)
            if not entry.status:  # A stub may be left of an original that has gone.
                self.layers.clear(slot)
            return slot
        except OSError as error:
            raise self.refusal(entry, error) from None


def _error(code: int) -> OSError:
    return OSError(code, os.strerror(code))
