"""What a script's ranks answered -> the reports that our own ranks give."""

import dataclasses
from collections import Counter
from itertools import compress

from stepbench import switches
from stepbench.hardware import backends
from stepbench.records import Attachment, Evidence, Footprint, Leak, RankReport, Samples, Steps, Work, digest
from stepbench.settings.training import TrainingSettings
from stepbench.switches.base import Observation, StepOptions, verdict
from stepbench.worker.protocol import Step, WorkerReport
from stepbench.workloads.script.window import Window, window_of

_IDLE = "its step time includes calls of its model without gradients; if they evaluate, call `eval()` first"
_HALVES = {"bf16", "fp16"}


def reports(accounts: list[WorkerReport], attachment: Attachment, is_timed: bool) -> list[RankReport]:
    window = window_of(accounts)
    samples = _samples(accounts, attachment, window)
    found = [_report(each, attachment, window, samples) for each in accounts]
    for account, report in zip(accounts, found, strict=True) if is_timed else ():
        _add_evidence(report, account, attachment)
        _add_workers(report, account, attachment.switches.get("loader_workers"))
    return found


def _report(account: WorkerReport, attachment: Attachment, window: Window, samples: Samples) -> RankReport:
    warmup, timed = account.steps[: account.warmup], account.steps[account.warmup :]
    timed_ms = [max(1e-6, step.ms - less) for step, less in zip(timed, window.less_ms, strict=True)]
    kept, has_losses = list(compress(timed, window.kept)), all(step.has_loss for step in account.steps)
    inferred = sum(step.samples for step in kept)
    per_step = attachment.samples_per_step or (None if account.counted else 1)
    flops, share = account.flops_per_step if account.gpus == 1 else None, account.samples_with_flops
    return RankReport(
        account.rank,
        device=account.device,
        steps=Steps(
            len(warmup),
            [*(step.ms for step in warmup), *timed_ms],
            [step.loss for step in account.steps] if has_losses else [],
            account.sketches.rates if account.sketches else [step.lr or 0 for step in account.steps],
            [bool(step.skipped) for step in account.steps]
            if any(s.skipped is not None for s in account.steps)
            else [],
            turns=account.turns,
            disturbed=[False] * len(warmup) + window.disturbed if any(window.disturbed) else [],
            set_aside=[False] * len(warmup) + window.set_aside if any(window.set_aside) else [],
        ),
        window_s=sum(compress(timed_ms, window.kept)) / 1000,
        work=Work(
            per_step * len(kept) / account.ranks if per_step else inferred,
            flops and flops * (inferred / share if share else len(kept)),
        ),
        data_wait_s=sum(step.data_wait_s for step in kept) if account.has_loader else None,
        params=account.params,
        peak_memory_mb=account.peak_memory_mb,
        first_step_s=account.steps[0].ms / 1000,
        compile_s=account.compile_s,
        checkpoints_s=[sum(step.saves_s) for step in timed if step.saves_s],
        libraries=account.libraries,
        warnings=[
            *account.warnings,
            *_compiling(timed, kept),
            *[
                f"it uses {account.gpus} GPUs in one process, so it has no MFU, and its memory is that of "
                "the first"
            ]
            * (account.gpus > 1),
            *[_IDLE] * all(step.is_idle_too and step.spare_calls for step in kept),
        ],
        footprint=Footprint(account.host_mb, account.device_share, bool(account.workers), account.cold_ms)
        if account.host_mb
        else None,
        leak=Leak(*dataclasses.astuple(account.growth)) if account.growth else None,
        samples=samples,
        precision=account.sketches.arithmetic if account.sketches else None,
        evaluation_s=window.evaluation_s or None,
    )


def _compiling(timed: list[Step], kept: list[Step]) -> list[str]:
    """Evaluation is compiled when it first comes, which is no news."""
    if count := sum(bool(step.graphs) for step in kept):
        return [f"it compiled in {count} of its timed steps, and that is timed; raise `warmup_steps`"]
    count = sum(bool(step.graphs and not step.evaluation_s) for step in timed)
    return [f"it compiled again in {count} of its timed steps, which are left out"] * bool(count)


def _samples(accounts: list[WorkerReport], attachment: Attachment, window: Window) -> Samples:
    account, given = accounts[0], attachment.samples_per_step
    steps = list(compress(account.steps[account.warmup :], window.kept))
    if not account.counted:
        how = f"{given:g} a step, as `samples_per_step` says" if given else "one a step"
        return Samples(
            how,
            bool(given),
            doubt="" if given else "no batch was seen going into a module, so a step counts as one sample",
        )
    axis, shapes = account.batch_axis, [step.shape for step in steps]
    usual = Counter((step.samples, step.micro_batches) for step in steps).most_common(1)[0][0]
    example = next(step for step in steps if (step.samples, step.micro_batches) == usual)
    factors = [(example.micro_batches, "micro-batches"), (account.ranks, "ranks")]
    how = f"dimension {axis} of the {example.shape} tensor that {account.counted} is called with"
    how += "".join(f", times {count} {what}" for count, what in factors if count > 1)
    mostly = " mostly" * (len({step.samples for step in steps}) > 1)
    how = f"{example.samples * account.ranks} a step{mostly}: {how}"
    doubt, size = "", example.samples // max(1, example.micro_batches)
    if account.may_be_sequence_first and size != account.loader_batch:
        doubt = "its model has layers that put the sequence first, so its samples may be miscounted"
    elif account.loader_batch not in (None, size, example.samples, size * account.ranks):
        doubt = f"its loader makes batches of {account.loader_batch}, and {size} samples were counted in each"
    elif all(step.repeats for step in steps):
        doubt = "its model is called several times for one backward pass, and only the first batch is counted"
    of_one = {(*shape[:axis], *shape[axis + 1 :]) for shape in shapes}
    return Samples(
        f"{given:g} a step, as `samples_per_step` says" if given else how,
        bool(given),
        list(of_one.pop()) if len(of_one) == 1 else None,
        sum(each.steps[0].samples for each in accounts),
        account.steps[0].micro_batches,
        "" if given else doubt,
        account.workers,
    )


def _add_workers(report: RankReport, account: WorkerReport, asked: int | None) -> None:
    seen = f"its loader has {account.workers} workers" if account.has_loader else "no DataLoader was seen"
    if asked is not None:
        report.evidence["loader_workers"] = verdict(account.has_loader and account.workers == asked, seen)
    elif account.has_loader:
        report.unasked["loader_workers"] = seen


def _add_evidence(report: RankReport, account: WorkerReport, attachment: Attachment) -> None:
    """A switch that is not set shows what the script does by itself."""
    asked = {name: value for name, value in attachment.switches.items() if value not in (None, False, "auto")}
    if not account.seen:
        why = "the script ended with the timed window, and one more step would show what ran"
        report.evidence = dict.fromkeys([*asked, *attachment.own_switches], Evidence("unverified", why))
        report.warnings.append(
            "it ended with the timed window, so it has no evidence or FLOPs; let it take 3 more steps"
        )
        return
    seen = Observation(**vars(account.seen), options=StepOptions(compiles=bool(account.seen.graphs)))
    most = next(iter(seen.product_types), "fp32")
    report.precision = "tf32" if most == "fp32" and seen.tf32 else most
    settings = TrainingSettings()
    for switch in (each for each in switches.every() if each.name in attachment.switches):
        usual = {"precision": report.precision, "attention": "auto"}.get(switch.name, True)
        found = switch.evidence(asked.get(switch.name, usual), settings, seen)
        if found and switch.name in asked:
            report.evidence[switch.name] = found
        elif found and found.state == "acted":
            report.evidence[switch.name] = Evidence("in_effect", found.seen)
    if asked.get("precision") in ("fp32", "tf32") and _HALVES.intersection(seen.product_types):
        report.evidence["precision"] = verdict(False, report.evidence["precision"].seen)
    report.evidence |= dict.fromkeys(attachment.own_switches, verdict(True, "the script was given it"))
    report.step_digest = digest([seen.calls, account.traits])
    if account.device == "cpu" and backends.of_vendor(None).emulates(most):
        report.warnings.append(f"this CPU has no {most} arithmetic, so torch emulates it")
