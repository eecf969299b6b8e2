"""The program that each rank runs: `python -m stepbench.rank ATTEMPT_FOLDER`."""

import faulthandler
import os
import pkgutil
import signal
import sys
import time
import traceback
from pathlib import Path
from typing import Any

from stepbench import records
from stepbench.errors import Unsupported
from stepbench.hardware.memory import OUT_OF_MEMORY
from stepbench.launch.ranks import report_path
from stepbench.records import Failure, Order, RankReport
from stepbench.training.settings import DeviceSettings
from stepbench.workloads.own import OwnWorkload, is_own


def main(folder: Path) -> int:
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR1, all_threads=False)
    rank = int(os.environ.get("RANK", 0))
    own = None
    try:
        order = records.load(folder / "order.json", Order)
        if is_own(order.point.workload):
            own = OwnWorkload.named(order.point.workload, Path.cwd())
        report = _run(order, own, folder)
    except Exception as error:
        report = RankReport(rank, _failure(error, own))
        traceback.print_exc()
    records.save(report_path(folder, rank), report)
    return 1 if report.failure else 0


def _run(order: Order, own: OwnWorkload | None, folder: Path) -> RankReport:
    # Imported here, so that a broken torch is recorded like any other failure.
    from stepbench.context import Context
    from stepbench.rank import passes
    from stepbench.training.devices import join
    from stepbench.training.loop import Engine
    from stepbench.training.trainer import Trainer
    from stepbench.training.workload import Workload

    assert isinstance(order.point.program, str)
    task: Any = None
    if order.job.kind != "card":
        task = own.load() if own else pkgutil.resolve_name(order.point.program)
    settings = (task.Settings if task else DeviceSettings).model_validate(order.point.settings)
    accelerator = join(
        settings, chosen_automatically=str(order.point.asked.get("device", "auto")).lower() == "auto"
    )
    features = Path(order.features) if order.features else None
    context = Context(accelerator.process_index, accelerator.num_processes, accelerator.device, features)

    def build() -> Engine:
        made = task(settings, context)
        return Trainer(made, accelerator) if isinstance(made, Workload) else made

    with passes.within_memory(order, context.device):
        report = passes.run(order, build, settings, context, folder)
    if own and order.point.contents and (names := own.unwatched(order.point.contents)):
        listed = ", ".join(names[:3]) + ", ..." * (len(names) > 3)
        report.warnings.append(f"editing {listed} would make no new run; list such code under `sources`")
    accelerator.wait_for_everyone()
    return report


def _failure(error: Exception, own: OwnWorkload | None) -> Failure:
    at = time.time()
    if isinstance(error, Unsupported):
        return Failure("unsupported", str(error), at)
    text = (own.explain(error) if own else f"{type(error).__name__}: {error}").strip()
    return Failure("oom" if OUT_OF_MEMORY.search(text) else "crashed", text.splitlines()[0][:500], at)


if __name__ == "__main__":
    status = main(Path(sys.argv[1]))
    sys.stdout.flush()
    # An ordinary exit waits for the process group, which hangs once another rank has failed.
    if status:
        os._exit(status)
    from stepbench.training.devices import leave

    leave()
