"""Checks parity between two scripts, which promise neither to repeat themselves nor to share a model."""

import math

import numpy as np
from msgspec.structs import replace

from stepbench.analysis.parity import verdict
from stepbench.analysis.parity.limits import FP32, Side, norms, share
from stepbench.records import Parity, Result
from stepbench.records.probe import Probe

_MOST_FP32_NOISE = 1e-3
_HALF_ROUNDING = 0.02
_OTHER_SCALE = 1.4


def compare(ours: Side, theirs: Side, our_pass: Result, their_pass: Result) -> Parity:
    for side, whose in ((theirs, "the script that it is compared with"), (ours, "the script")):
        if what := _unrepeatable(side):
            return Parity(
                "not checked",
                f"{whose} differs from itself in its {what}, though `random`, `numpy.random` and torch were "
                "seeded; seed its own generators, and let it resume from no checkpoint",
            )
    ours = with_a_like_loss(ours, theirs)
    found = verdict.compare(ours, theirs)
    if found.state == "not checked":  # though its batches and first weights repeat
        cause = "it may draw unseeded numbers, or magnify rounding as a line search does"
        return replace(found, detail=f"{found.detail.partition(';')[0]}; {cause}")
    if found.state == "error" and found.worst:  # the models differ
        return Parity("not checked", found.detail)
    if found.state != "fail":
        return _unlike_rates(our_pass, their_pass) or found if found.state == "pass" else found
    (our_count, our_split), (their_count, their_split) = _first_step(our_pass), _first_step(their_pass)
    if our_count != their_count and not _have_the_same_tokens(our_pass, their_pass):
        return replace(
            found,
            detail=f"its step trains on {our_count:g} samples against {their_count:g}, and {found.detail}",
        )
    if our_split != their_split and (why := verdict.why_splits_differ(ours.probe, theirs.probe)):
        return Parity("not checked", f"it splits the global batch another way, and {why}")
    workers = {each.ranks[0].samples.workers for each in (our_pass, their_pass) if each.ranks[0].samples}
    if len(workers) > 1 and verdict.rows_differ(ours.probe, theirs.probe):
        return Parity("not checked", "its loader has another number of workers, which yield other batches")
    if verdict.weights_differ(ours.probe, theirs.probe, _HALF_ROUNDING):
        return replace(found, detail=f"it starts from other weights, and {found.detail}")
    if ours.arithmetic is theirs.arithmetic and verdict.rows_differ(ours.probe, theirs.probe):
        return replace(found, detail=f"its model gets other batches, and {found.detail}")
    return found


def with_a_like_loss(ours: Side, theirs: Side) -> Side:
    """Leaves the loss out where a script sums what the other averages, and then divides its gradients."""
    loss, gradients = (
        float(share(*(norms(getattr(each.probe, name)[:1].flatten()) for each in (ours, theirs))))
        for name in ("losses", "gradients")
    )
    if 1 / _OTHER_SCALE < loss < _OTHER_SCALE or not 1 / _OTHER_SCALE < gradients < _OTHER_SCALE:
        return ours

    def like(probe: Probe, other: Probe) -> Probe:
        return probe._replace(losses=np.resize(other.losses, len(probe.losses)))

    twin = ours.twin and like(ours.twin, theirs.twin or theirs.probe)
    return Side(like(ours.probe, theirs.probe), twin, ours.arithmetic)


def _unlike_rates(*passes: Result) -> Parity | None:
    """Compares the learning-rate schedules, which the probes miss since they were taken at the peak rate."""
    ours, theirs = (each.ranks[0].steps.lr if each.ranks[0].steps else [] for each in passes)
    for step, (mine, other) in enumerate(zip(ours, theirs, strict=False), 1):
        if not math.isclose(mine, other, rel_tol=1e-4):
            return Parity(
                "fail",
                f"at step {step} its schedule gives the rate {mine:.4g} against {other:.4g}",
                step=step,
            )
    return None


def _unrepeatable(side: Side) -> str:
    side = verdict.usable(side, min(len(each.losses) for each in (side.probe, side.twin or side.probe)))
    limit = _MOST_FP32_NOISE if side.arithmetic is FP32 else side.arithmetic.most_noise
    if not side.twin or side.noise_share <= limit:
        return ""
    if verdict.weights_differ(side.probe, side.twin, _HALF_ROUNDING):
        return "initial weights"
    return "batches" if verdict.rows_differ(side.probe, side.twin) else ""


def _have_the_same_tokens(*passes: Result) -> bool:
    """Says whether they hold as many real tokens, as a padded batch and its packed form do."""
    ours, theirs = (each.ranks[0].work and each.ranks[0].work.counts.get("tokens") for each in passes)
    return bool(ours) and ours == theirs


def _first_step(result: Result) -> tuple[float, tuple[int, int]]:
    """Gives the first step's number of samples, and its numbers of ranks and micro-batches."""
    samples = result.ranks[0].samples
    assert samples
    return samples.first_count, (len(result.ranks), samples.micro_batches)
