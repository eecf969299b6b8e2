"""Turns someone else's log and profiles into figures, for an import or a `command`."""

from pathlib import Path

from stepbench.errors import InputError
from stepbench.readers.categories import Categories
from stepbench.readers.logs import ANY_FORMAT, read_log
from stepbench.readers.profiles import read_profile
from stepbench.records import Figures, Import, Plan, Profile, Readout, TrainingLog


def read(source: Import, plan: Plan) -> tuple[TrainingLog | None, list[Profile], Figures | None]:
    """Reads an import's log and profiles. It gives figures only if the throughput of all ranks is known."""
    categories, limit_mb = Categories(plan.categories), plan.max_unpacked_mb
    profiles = [
        read_profile(Path(plan.folder, name), categories, limit_mb, steps_only=True)
        for name in source.profiles
    ]
    for name, profile in zip(source.profiles, profiles, strict=True):
        if not profile.kernels:
            raise InputError(f"{name}: {'; '.join(profile.notes)}")
        if source.steps and profile.steps and source.steps != profile.steps:
            raise InputError(f"{name} holds {profile.steps} steps, not {source.steps}; remove `steps`")
        profile.steps = profile.steps or source.steps
        if profile.timeline and profile.steps and profile.step_ms:
            # A trace's steps are the host's, which end before a busy device has done their work.
            profile.step_ms = max(profile.step_ms, profile.timeline.span_ns / 1e6 / profile.steps)
        if not (profile.timeline or profile.on_cpu or profile.devices > 1):
            profile.devices = source.devices or 1
            if not source.devices:
                profile.notes.append("a summary adds up all its GPUs; give `devices` if it had several")
        elif source.devices not in (None, profile.devices):
            raise InputError(
                f"{name} holds {profile.devices} devices, not {source.devices}; remove `devices`"
            )
    if not source.log:
        return None, profiles, None

    log = read_log(Path(plan.folder, source.log), limit_mb=limit_mb, named=source.fields)
    if not (figures := _figures(log, source.ranks, source.global_batch)):
        if log.samples_per_s:
            log.notes.append(
                f"its {log.samples_per_s:.5g} samples/s are one rank's; give `ranks` for the total"
            )
        elif log.steps_per_s:
            log.notes.append("it counts steps and not samples; give `global_batch` for samples/s")
    return log, profiles, figures


def of_command(log: TrainingLog, readout: Readout) -> Figures:
    figures = _figures(log, readout.log_ranks, readout.log_batch)
    if not figures and log.samples_per_s:
        raise InputError("the log counts one rank's samples; give `log_ranks`, the number of ranks")
    if counted := unit_of(log, readout):
        return _with_losses(log, (log.tokens_per_s if counted == "token" else log.steps_per_s) or 0)
    if not figures and log.steps_per_s:
        raise InputError("the log counts steps and not samples; give `log_batch`, the samples in a step")
    if not figures:
        raise InputError(f"the log: {'; '.join(log.notes)}. `metric` reads any other output")
    return figures


def unit_of(log: TrainingLog, readout: Readout) -> str | None:
    """Gives the unit that stands in for a sample, if neither a command's log nor its config counts them."""
    if readout.log_format != ANY_FORMAT or readout.log_batch or log.samples_per_s or not log.steps_per_s:
        return None
    return "token" if log.tokens_per_s else "step"


def _figures(log: TrainingLog, ranks: int | None, global_batch: int | None) -> Figures | None:
    ranks = 1 if log.scope == "global" else ranks or log.ranks
    if log.samples_per_s and ranks:
        samples_per_s = log.samples_per_s * ranks
    elif log.steps_per_s and global_batch and not log.step_is_an_epoch:
        samples_per_s = log.steps_per_s * global_batch
    else:
        return None
    return _with_losses(log, samples_per_s)


def _with_losses(log: TrainingLog, steady_samples_per_s: float) -> Figures:
    """Its rates count all pauses that recur, as those of our own runs do, wherever the log shows them."""
    losses = [step.loss for step in log.steps if step.loss is not None]
    first, final = (losses[0], losses[-1]) if losses else (None, None)
    step_ms, share = 1000 / log.steps_per_s if log.steps_per_s else None, log.training_share or 1
    figures = Figures(share * steady_samples_per_s, step_ms, first_loss=first, final_loss=final)
    if log.tokens_per_s:
        figures.rates = {"tokens": share * log.tokens_per_s}
    if step_ms and share < 1:
        figures.chores_ms = {"pauses": step_ms / share - step_ms}
    return figures
