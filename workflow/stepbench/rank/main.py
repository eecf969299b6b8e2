"""Runs one rank: one request goes in, and one report comes out, however the pass ends."""

import ctypes
import faulthandler
import functools
import gc
import io
import os
import pkgutil
import signal
import sys
import traceback
from contextlib import suppress
from pathlib import Path
from typing import Any

from stepbench import passes, records
from stepbench.errors import Unsupported
from stepbench.passes.base import Rank
from stepbench.passes.timing import Tuning, tuning_path
from stepbench.records import Request
from stepbench.settings.spec import of_point
from stepbench.settings.training import DeviceSettings, device_spec
from stepbench.store import reads_path
from stepbench.worker.attach import file_reads
from stepbench.worker.channel import LauncherChannel
from stepbench.worker.context import Context
from stepbench.worker.protocol import WorkerRequest
from stepbench.workloads.own import OwnWorkload


def main(request_file: Path) -> None:
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR1, all_threads=False)
    request, own = records.load(request_file, Request), None
    os.chdir(request.cwd)
    channel = LauncherChannel(WorkerRequest.from_environment())
    channel.claim(int(os.environ.get("RANK", 0)), request.point.ranks)
    try:
        if own := OwnWorkload.of(request.point, Path.cwd()):
            file_reads.watch(str(reads_path(Path(request.folder))))
        _run(request, channel, own)
    except Unsupported as error:
        channel.note_failure("unsupported", str(error))
        traceback.print_exc()
    except Exception as error:
        channel.note_failure("crashed", own.explain(error) if own else f"{type(error).__name__}: {error}")
        traceback.print_exc()
    channel.deliver()
    sys.stdout.flush()
    # An ordinary exit waits for the process group, which hangs once another rank has failed.
    if channel.report.status:
        close_open_files()
        os._exit(1)
    from stepbench.training.devices import leave

    leave()


def close_open_files() -> None:
    """Does for the files of a user's class what an ordinary exit would, for a rank that ends without one."""
    if not OwnWorkload.is_loaded():
        return
    gc.unfreeze()
    base, standard = io.IOBase.__mro__[1], (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__)
    files: list[Any] = [each for each in gc.get_objects() if issubclass(type(each), base)]
    # Text goes into a packer such as gzip's, and that into a buffer, so each is closed before the next.
    buffers = io.BufferedWriter | io.BufferedRandom
    for file in sorted(
        files, key=lambda each: (isinstance(each, buffers), type(each) is not io.TextIOWrapper)
    ):
        with suppress(Exception):
            if isinstance(file, buffers) or file in standard:
                file.flush()
            elif not isinstance(file, io.RawIOBase) and file.writable():
                file.close()
    ctypes.CDLL(None).fflush(None)


def _run(request: Request, channel: LauncherChannel, own: OwnWorkload | None) -> None:
    # They are imported here, so that a broken torch is recorded like any other failure.
    import torch

    from stepbench import switches
    from stepbench.rank.measuring import measure
    from stepbench.training import devices, gemm
    from stepbench.training.trainer import Trainer
    from stepbench.training.workload import Workload
    from stepbench.worker import memory, ranks
    from stepbench.worker.worker import describe_process

    point, kind = request.point, passes.of(request.job)
    task: Any = own.load() if own else pkgutil.resolve_name(point.task) if point.task else None
    spec = device_spec(of_point(task.Settings if task else DeviceSettings, point).settings)
    accelerator = devices.join(spec.ours, str(point.asked.get("device", "auto")).lower() == "auto")
    device, features = accelerator.device, Path(request.features) if request.features else None
    context = Context(accelerator.process_index, accelerator.num_processes, device, features)
    describe_process(channel.report, device)

    def build(**instead: object) -> object:
        made = task(spec.settings, context)
        return Trainer(made, accelerator, **instead) if isinstance(made, Workload) else made

    # On the host the launcher stops a rank that takes too much, and can miss a short peak.
    gpu = None if device.type == "cpu" else torch.get_device_module(device)
    whole_mb = gpu.get_device_properties(device).total_memory / 2**20 if gpu else None
    if (cap_mb := kind.cap_mb(point, whole_mb)) and gpu and whole_mb:
        gpu.set_per_process_memory_fraction(min(1.0, cap_mb / whole_mb), device.index)
    switches.prepare_process(spec.setup(), device)
    if tuning := request.inputs.get(Tuning.gives):
        gemm.replay(tuning_path(Path(tuning), context.rank), device)
    kind.run(Rank(request, channel, context, build, functools.partial(measure, request, channel, device)))
    if cap_mb and memory.peak_mb(device) > cap_mb:
        raise MemoryError(f"it used over the {cap_mb:,.0f} MiB that it may have")
    ranks.wait_for_all(device)
