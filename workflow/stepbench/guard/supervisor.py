"""Answers the held system calls of a run: it lets each through, or makes it in the run's view."""

import errno
import fcntl
import json
import os
import re
import shutil
import stat
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import NamedTuple

from stepbench.guard.caller import RESTART, Caller
from stepbench.guard.calls import CALLS, Effect
from stepbench.guard.journal import Journal, Topic
from stepbench.guard.policy import Policy, is_inside
from stepbench.guard.resolver import Entry
from stepbench.guard.seccomp import Listener, Notification
from stepbench.guard.short_cut import Kind
from stepbench.guard.view import View
from stepbench.worker import guard_client

_MOST_NOTED_READS = 1000
_LIBRARY = re.compile(r"/lib(64)?/python|^/(usr/lib|lib|lib64|proc|sys)/|\.pyc$")
_STARTS_JOBS = {
    "srun": "write plain `srun`, and leave the first folders of PATH as they are",
    **dict.fromkeys(("sbatch", "salloc"), "start stepbench inside the job, and let it run `bash job.sh`"),
}
"""Slurm's daemons start what these are given. For each, this says what to do instead."""
_CREAT = os.O_WRONLY | os.O_CREAT | os.O_TRUNC


class _Opened(NamedTuple):
    descriptor: int
    flags: int


Answer = int | _Opened | None
"""A call's result, or a file that was opened for it. With None the kernel makes the call as it stands."""


class _Answered(Exception):
    """The call gets its answer in another way."""


class Supervisor:
    def __init__(self, policy: Policy, listener: Listener) -> None:
        self._listener, self._journal = listener, Journal(policy.local)
        self._view = View(policy, self._journal)
        self._counters = guard_client.counters(policy.local)
        self._seen_changes = -1
        self._calls = {call.number: (call, call.arguments.split()) for call in CALLS}
        self._lock = os.open(f"{policy.layer}.lock", os.O_RDWR | os.O_CREAT, 0o600)
        self._noted_reads = 0
        self._undelivered: dict[tuple[object, ...], Answer] = {}
        """Before Linux 5.19 a signal can interrupt a call that was made here. The caller repeats it."""
        self._redirected: dict[tuple[int, int], tuple[int, bytes] | None] = {}
        """For a thread and a call that it is to repeat on another path, says where that path lies."""

    def serve(self) -> None:
        while True:
            # The caller may have died, and either side may have been interrupted.
            with suppress(FileNotFoundError, InterruptedError, _Answered):
                notification = self._listener.receive()
                started = time.perf_counter_ns()
                if (repeated := notification[1:]) in self._undelivered:
                    self._deliver(notification, self._undelivered.pop(repeated))
                else:
                    self._deliver(notification, self._answer(notification))
                self._counters[guard_client.BUSY_NS] += time.perf_counter_ns() - started

    def _deliver(self, notification: Notification, answer: Answer) -> None:
        if answer is None:
            return self._listener.let_through(notification)
        try:
            if isinstance(answer, _Opened):
                number = self._listener.hand_over(notification, *answer)
                os.close(answer.descriptor)
                answer = number
        except (FileNotFoundError, ProcessLookupError):
            self._undelivered[notification[1:]] = answer
            return None
        except OSError as error:  # The caller has too many open files.
            assert isinstance(answer, _Opened)
            os.close(answer.descriptor)
            answer = -(error.errno or errno.EIO)
        try:
            return self._listener.answer(notification, answer)
        except FileNotFoundError:
            if self._calls[notification.number][0].effect != Effect.LOOKS and answer >= 0:
                self._undelivered[notification[1:]] = answer
        return None

    def _answer(self, notification: Notification) -> Answer:
        try:
            caller = Caller(notification, *self._calls[notification.number])
        except OSError as error:
            why = f"the calls of one of its processes cannot be read ({error.strerror}), so they fail"
            if isinstance(error, PermissionError):
                self._journal.add(Topic.REFUSAL, why)
            return -errno.EPERM
        try:
            if redirected := self._redirected.pop((caller.thread, notification.number), None):
                caller.restore(*redirected)
            return self._carry_out(caller, notification)
        except OSError as error:
            return -(error.errno or errno.EIO)
        except _Answered:
            raise
        except Exception as error:  # A fault of ours must neither hang the run nor let its call through.
            traceback.print_exc()
            self._journal.add(Topic.REFUSAL, f"the guard on files failed at {caller.call.name}: {error!r}")
            return -errno.EIO
        finally:
            caller.close()

    def _carry_out(self, caller: Caller, notification: Notification) -> Answer:
        effect, paths = caller.call.effect, caller.paths()
        if not paths:
            return None
        if paths[0][0].startswith(guard_client.QUESTION):
            return caller.put_out(os.fsencode(self._reply(paths[0][0], caller.thread)))
        if effect == Effect.OPENS:
            return self._open(caller, paths[0][0], notification)
        if effect == Effect.LOOKS:
            entry = self._resolve(*paths[0], caller.thread)
            return None if _is_as_named(entry) else caller.make(entry.place)
        if effect == Effect.ENTERS:
            return self._enter(caller, paths[0][0], self._resolve(*paths[0], caller.thread), notification)
        entry = self._resolve_afresh(*paths[0], caller.thread)
        is_harmless = entry.is_writable and entry.is_direct and not _may_lead_elsewhere(entry)
        if effect in (Effect.CHANGES, Effect.REMOVES) and is_harmless:
            return None
        with self._changing():
            entries = [self._resolve_afresh(*path, caller.thread) for path in paths]
            if effect == Effect.BINDS:
                place = self._view.to_create(entries[0]) if not entries[0].status else entries[0].place
                return self._enter(caller, paths[0][0], entries[0]._replace(place=place), notification)
            try:
                return self._change(caller, *entries)
            finally:
                if effect == Effect.CREATES or any(_may_lead_elsewhere(each) for each in entries):
                    self._counters[guard_client.CHANGES] += 1

    def _change(self, caller: Caller, entry: Entry, target: Entry | None = None) -> Answer:
        effect, view = caller.call.effect, self._view
        if effect == Effect.CHANGES:
            truncates = caller.call.name == "truncate"
            return caller.make(view.to_write(entry) if truncates else view.to_change(entry))
        if effect == Effect.REMOVES:
            return caller.make(view.to_remove(entry))
        if effect == Effect.CREATES:
            if not entry.status and not caller.number("mode", 0o777) & 0o077:
                entry = view.resolver.claim(entry)
            place = view.to_create(entry)
            with caller.umask():
                return caller.make(place)
        assert target
        if effect == Effect.LINKS:
            if entry.is_writable and not target.status:  # This is how libc makes a named semaphore.
                target = view.resolver.claim(target) if target.path.startswith("/dev/shm/") else target
            new = view.to_create(target)
            return caller.make(view.to_change(entry), new)
        old, new = view.to_move(entry, target), view.to_replace(target)
        if caller.call.name == "renameat2" and target.status:  # It may exchange the two.
            view.to_move(target, entry)
        try:
            return caller.make(old, new)
        except OSError as error:
            if error.errno != errno.EXDEV or entry.is_folder or entry.is_writable == target.is_writable:
                raise
            shutil.move(old, new)  # The layer lies on another disk than the run expects.
            return 0

    def _open(self, caller: Caller, path: str, notification: Notification) -> Answer:
        flags, mode = caller.number("flags", _CREAT), caller.number("mode") & 0o777
        is_exclusive = flags & os.O_CREAT and flags & os.O_EXCL
        follows_link = not (flags & os.O_NOFOLLOW or is_exclusive)
        if flags & os.O_CREAT and path.endswith("/"):
            return -errno.EISDIR
        if flags & os.O_PATH:  # The kernel cannot hand such a descriptor over.
            flags = flags & (os.O_CLOEXEC | os.O_DIRECTORY | os.O_NOFOLLOW) | os.O_NONBLOCK
        if not flags & (_CREAT | os.O_RDWR):
            entry = self._resolve(path, follows_link, caller.thread)
            # Each layer leads to the run's root folder, which `rm -r` must not find among the results.
            if entry.path == os.path.dirname(self._view.policy.layer):
                return -errno.EACCES
            self._note_read(entry)
        else:
            entry = self._resolve_afresh(path, follows_link, caller.thread)
            if is_exclusive and not entry.status and not mode & 0o077:
                entry = self._view.resolver.claim(entry)
            if not entry.is_writable:
                with self._changing():
                    entry = self._resolve_afresh(path, follows_link, caller.thread)
                    entry = entry._replace(place=self._place_to_write(entry, flags))
                    if not _is_a_pipe(entry) and not _is_as_named(entry):
                        with nullcontext() if entry.status else caller.umask():
                            return _Opened(os.open(entry.place, flags, mode), flags)
        if _is_as_named(entry):
            return None
        if _is_a_pipe(entry):  # Opening one waits for its other end, which must be served meanwhile.
            arguments = notification, entry.place, flags
            threading.Thread(target=self._open_pipe, args=arguments, daemon=True).start()
            raise _Answered
        return _Opened(os.open(entry.place, flags, mode), flags)

    def _place_to_write(self, entry: Entry, flags: int) -> str:
        if not entry.status:
            if not flags & os.O_CREAT:
                raise OSError(errno.ENOENT, "it does not exist")
            return self._view.to_create(entry)
        if flags & os.O_CREAT and flags & os.O_EXCL:
            raise OSError(errno.EEXIST, "it exists")
        if flags & os.O_TMPFILE == os.O_TMPFILE:
            return self._view.to_write(entry)
        if not stat.S_ISREG(entry.status.st_mode):  # Opening a pipe, a device or a folder changes no file.
            return entry.place
        return self._view.to_write(entry, with_content=not flags & os.O_TRUNC)

    def _open_pipe(self, notification: Notification, place: str, flags: int) -> None:
        try:
            answer: Answer = _Opened(os.open(place, flags), flags)
        except OSError as error:
            answer = -(error.errno or errno.EIO)
        self._deliver(notification, answer)

    def _enter(self, caller: Caller, named: str, entry: Entry, notification: Notification) -> Answer:
        """For a call that only the caller itself can make: it is repeated on the entry's real place."""
        if caller.call.name in ("chdir", "fchdir"):
            self._counters[guard_client.CHANGES] += 1  # Relative paths now mean other files.
        cure = _STARTS_JOBS.get(os.path.basename(named)) if caller.call.name == "execve" else None
        if cure and entry.status and not is_inside(entry.path, self._view.policy.local):
            escape = f"it may not start {named}, whose tasks would run outside the guard on files"
            self._journal.add(Topic.REFUSAL, f"{escape}; {cure}")
            return -errno.EPERM
        real = os.path.realpath(named) if entry.place != entry.path or not entry.is_direct else entry.place
        is_a_real_folder = entry.is_folder and real == entry.path and os.path.isdir(named)
        if real == entry.place or is_a_real_folder or caller.call.name == "fchdir":
            return None
        if not entry.status and caller.call.effect == Effect.ENTERS:
            return -errno.ENOENT
        place = entry.place
        if "address" in caller.call.arguments:  # A socket's address has room for only 107 characters.
            folder = os.open(os.path.dirname(place), os.O_PATH)
            place = f"/proc/{os.getpid()}/fd/{folder}/{os.path.basename(place)}"

        def interrupt() -> None:
            with suppress(FileNotFoundError):
                self._listener.answer(notification, RESTART)

        try:
            self._redirected[caller.thread, notification.number] = caller.repeat_with(place, interrupt)
        except PermissionError:
            why = OSError(errno.EPERM, f"`{caller.call.name}` on it needs ptrace, which is not allowed here")
            raise self._view.refusal(entry, why) from None
        raise _Answered

    def _reply(self, question: str, thread: int) -> str:
        topic, _, subject = question.removeprefix(guard_client.QUESTION).partition("/")
        if topic == guard_client.WHERE:
            return self._where(os.path.join(os.readlink(f"/proc/{thread}/cwd"), subject), thread)
        with self._changing():
            if topic == guard_client.TRAINING_BEGINS:
                self._view.keep_prepared_data()
                self._counters[guard_client.READS_ARE_NOTED] = 1
            elif topic == guard_client.NEW_POLICY:
                with open(subject) as file:
                    self._view = View(Policy(**json.load(file)), self._journal)
                self._counters[guard_client.CHANGES] += 1
        return "done"

    def _where(self, folder: str, thread: int) -> str:
        """Tells the short cut where a folder really is, and what it may do there by itself."""
        view, entry = self._view, self._resolve_afresh(folder, True, thread)
        if entry.status and not entry.is_folder and not folder.endswith("/"):  # It asks about a stub.
            return f"{Kind.READABLE}{entry.place}"
        holds_no_files = entry.path == "/" or entry.path.split("/")[1] in ("proc", "sys", "dev")
        if not entry.is_folder or (holds_no_files and "/shm/" not in entry.path):
            return Kind.UNKNOWN
        if view.layers.may_change_elsewhere(entry.path):
            return Kind.UNKNOWN
        is_in_the_top_layer = is_inside(entry.place, view.layers.roots_of(entry.path)[0])
        may_write = not os.path.exists(entry.path) or os.access(entry.path, os.W_OK)
        if entry.is_writable or (
            is_in_the_top_layer and may_write and entry.path not in view.policy.temporary
        ):
            kind = Kind.WRITABLE
        else:
            kind = Kind.UNTOUCHED if view.layers.is_untouched(entry.path) else Kind.READABLE
        return f"{kind}{entry.place}/"

    def _resolve(self, path: str, follows_link: bool, thread: int) -> Entry:
        changes = self._counters[guard_client.CHANGES]
        if changes != self._seen_changes:
            self._view.resolver.forget()
            self._seen_changes = changes
        return self._view.resolver.resolve(path, follows_link, thread)

    def _resolve_afresh(self, path: str, follows_link: bool, thread: int) -> Entry:
        """A real change must not rest on the cache, since a writable folder may have become a link."""
        entry = self._resolve(path, follows_link, thread)
        if not entry.is_writable or (folder := path.rpartition("/")[0]) in self._view.policy.temporary:
            return entry
        self._view.resolver.forget(folder)
        return self._resolve(path, follows_link, thread)

    @contextmanager
    def _changing(self) -> Iterator[None]:
        """Each rank of a class has a supervisor of its own, and they change the layer one at a time."""
        layers = self._view.layers
        fcntl.flock(self._lock, fcntl.LOCK_EX)
        before = layers.changes
        try:
            yield
        finally:
            self._counters[guard_client.CHANGES] += layers.changes - before
            fcntl.flock(self._lock, fcntl.LOCK_UN)

    def _note_read(self, entry: Entry) -> None:
        """What a run has read must be kept out of the message of its failure."""
        if self._noted_reads > 2 * _MOST_NOTED_READS or _LIBRARY.search(entry.path):
            return
        if entry.status and stat.S_ISREG(entry.status.st_mode):
            self._journal.add(Topic.READ, entry.path)
            self._noted_reads += 1
        if self._noted_reads >= _MOST_NOTED_READS:
            self._counters[guard_client.READS_ARE_NOTED] = 1


def _is_as_named(entry: Entry) -> bool:
    return entry.is_direct and entry.place == entry.path


def _may_lead_elsewhere(entry: Entry) -> bool:
    """Whether changing it can give other paths another meaning."""
    return bool(entry.status and not stat.S_ISREG(entry.status.st_mode))


def _is_a_pipe(entry: Entry) -> bool:
    return bool(entry.status and stat.S_ISFIFO(entry.status.st_mode))
