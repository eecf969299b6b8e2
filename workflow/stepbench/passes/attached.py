"""Any pass, where its ranks are a script's: the orders that they get, and the reading of their answers."""

from pathlib import Path

import msgspec

from stepbench.errors import InputError
from stepbench.hardware.memory import OUT_OF_MEMORY
from stepbench.records import Failure, Request
from stepbench.worker.protocol import WorkerReport, WorkerRequest


def orders(task: str, request: Request, pipes: Path, profiler: str | None) -> WorkerRequest:
    given = request.point.attachment
    assert given
    warmup, count = _counts(request)
    # A twin runs in fp32, which some kernels do not take.
    switches = {
        name: value
        for name, value in given.switches.items()
        if task != "twin" or name in ("fused_optimizer", "loader_workers")
    }
    return WorkerRequest(
        task,
        request.folder,
        str(pipes),
        given.seed,
        warmup,
        count,
        given.startup_timeout_s,
        request.turns,
        profiler,
        given.memory_limit,
        **switches,
    )


def take_accounts(request: Request) -> list[WorkerReport] | Failure:
    """They move into the result, so their files go."""
    folder = Path(request.folder)
    files, counts = list(folder.glob("rank-*.account.json")), list(folder.glob("rank-*.steps"))
    accounts = sorted(
        (msgspec.json.decode(file.read_bytes(), type=WorkerReport) for file in files),
        key=lambda each: each.rank,
    )
    taken = min((int.from_bytes(file.read_bytes(), "little") for file in counts), default=0)
    for file in (*files, *counts):
        file.unlink()
    for account in (each for each in accounts if each.status):
        status = "oom" if OUT_OF_MEMORY.search(account.reason) else account.status
        return Failure(status, account.reason)  # type: ignore[arg-type]
    if accounts and len(accounts) == accounts[0].ranks and all(each.is_whole for each in accounts):
        if len({(each.warmup, len(each.steps)) for each in accounts}) > 1:
            raise InputError("its ranks did not take the same steps")
        return accounts
    if not taken:
        raise InputError(
            "it ended, and no optimiser step was seen. stepbench times the steps of a "
            "`torch.optim.Optimizer`, in a "
            "Python that runs without `-I` and keeps our PYTHONPATH; for any other program use `workload: "
            "command`"
        )
    raise InputError(
        f"it ended after {taken} step{'s' * (taken > 1)}, and {sum(_counts(request))} are needed; "
        "let it train for longer, or lower `warmup_steps` and `steps`"
    )


def _counts(request: Request) -> tuple[int, int]:
    """The steps before those that the pass is about, and these."""
    given, steps = request.point.attachment, request.job.steps
    assert given and isinstance(given.steps, int)
    return (steps[0], steps[1] - steps[0]) if steps else (given.warmup_steps, given.steps)
