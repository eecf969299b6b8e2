"""Writes the notes on a `script`'s figures, and finds where two counts of samples cannot be compared."""

import math
from collections.abc import Iterator

from stepbench.analysis import units
from stepbench.analysis.pairing import out_of_sight
from stepbench.analysis.row import Objection, Row

_CURE = "give each point its own `samples_per_step` in the config (after `ab`, in ab.yaml among the results)"
_UNIT = "choose with `--unit samples` or `--unit tokens`"
_HOOKS_MS, _SHORT_STEP_MS = 0.15, 3
"""Our hooks add about so much of the host's time to a step, which is 5% of a short one."""


def of_unlike_samples(rows: list[Row]) -> Iterator[tuple[Row, Objection]]:
    """Objects where samples may be counted unlike, as flattened or sequence-first input makes them."""
    counted = [(row, row.samples) for row in rows if row.samples]
    for row, _ in counted:
        if not row.rate(units.of(row)):
            yield (
                row,
                Objection(f"`unit` is {units.of(row)}, and no token ids were seen going into its model"),
            )
    for row, ours in counted[1:]:
        baseline, theirs = counted[0]
        is_chosen = row.point.ours("unit") not in (None, "auto") or (ours.is_given and theirs.is_given)
        if is_chosen or units.shared(row, baseline) != "samples":
            continue
        if _depends_on_the_unit(row, baseline):
            why = f"it is faster than '{baseline.label}' in one of samples and tokens, and not in the other"
            yield row, Objection(f"{why}, and no mask shows its padding; {_UNIT}")
        if ours.is_from_its_loader and theirs.is_from_its_loader:
            continue
        counts_differ = _counts_differ(row, baseline)
        shapes_differ = ours.shape != theirs.shape and None not in (ours.shape, theirs.shape)
        if (ours.doubt or theirs.doubt) and (counts_differ or shapes_differ):
            yield (
                row,
                Objection(
                    f"its steps differ from those of '{baseline.label}', and {ours.doubt or theirs.doubt}; "
                    f"{_CURE}"
                ),
            )
        elif (
            counts_differ
            and (shapes_differ or (ours.shape is None) != (theirs.shape is None))
            and row.member.work == baseline.member.work
        ):
            yield (
                row,
                Objection(
                    f"its batches are laid out otherwise than those of '{baseline.label}', so its samples "
                    f"may be miscounted; {_CURE}"
                ),
            )


def of_unseen_actions(rows: list[Row]) -> Iterator[tuple[Row, Objection]]:
    """Objects where one survey was stopped before an action of unknown cost, and the other went on."""
    for row in rows[1:]:
        for one, other in ((row, rows[0]), (rows[0], row)):
            ours, theirs = one.survey, other.survey
            if ours and theirs and ours.was_kept_inside and not theirs.was_kept_inside:
                why = f"'{one.label}' was stopped at step {ours.steps_seen:,}, since {ours.stopped_by}"
                yield (
                    row,
                    Objection(f"{why}, and that may recur; a number of `steps` beyond it times it for real"),
                )


def miscounted(row: Row, baseline: Row) -> Objection | None:
    """Objects where parity, which must be set, shows the same steps but the counts of samples differ."""
    has_held = row.parity and row.parity.state == "pass" and row.parity_against is baseline
    if not (row.samples and has_held and _counts_differ(row, baseline)) or units.of(row) != "samples":
        return None
    why = f"its steps compute what those of '{baseline.label}' do, so one count of samples is wrong"
    return Objection(f"{why}; give one `samples_per_step`", voids_figure=True)


def notes(row: Row) -> Iterator[str]:
    if not (samples := row.samples):
        return
    if samples.doubt and not (row.objection and samples.doubt in row.objection.why):
        yield f"{samples.doubt}; `samples_per_step` overrules that"
    if row.step_ms and row.step_ms < _SHORT_STEP_MS:
        yield (
            f"its steps are so short that stepbench's own {_HOOKS_MS} ms or so in each may make it "
            "look slower, and a speed-up nearer to 1"
        )
    if left_out := row.point.ours("leave_out"):
        yield f"its speed leaves out {' and '.join(left_out)}, as `leave_out` asks"
    if (survey := row.survey) and survey.grown_step_ms:
        way = "growing" if survey.grew_by > 1 else "falling"
        yield f"its step time keeps {way}, to {survey.grew_by:.1f} times within {survey.steps_seen:,} steps"
    if survey and survey.broke_off and not row.objection:
        yield f"after {survey.steps_seen:,} steps {survey.stopped_by}, so the rest of its run was not seen"
    if carried := sorted({name for result in row.results for name in result.carried}):
        yield f"an earlier run wrote {', '.join(carried[:3])}, which it read"


def caveats(row: Row, baseline: Row) -> Iterator[str]:
    if not (row.samples and baseline.samples):
        return
    in_tokens = units.shared(row, baseline) == "tokens"
    if _counts_differ(row, baseline) and not in_tokens:
        yield f"its step has {row.samples_per_step:g} samples, against {baseline.samples_per_step:g}"
    if (
        not in_tokens
        and row.samples.shape != baseline.samples.shape
        and None
        not in (
            row.samples.shape,
            baseline.samples.shape,
        )
    ):
        yield f"one of its samples has the shape {row.samples.shape}, against {baseline.samples.shape}"
    if all(each.survey and each.survey.was_kept_inside for each in (row, baseline)):
        yield "both were stopped before they used the network or started a program, which is not counted"
    for one, other in ((row, baseline), (baseline, row)):
        if out_of_sight(one, other) > row.stopping_rule.resolution:
            yield (
                f"'{one.label}' has recurring work beyond the steps that were seen of '{other.label}', which "
                "widens the interval; raise `look_ahead`"
            )


def _depends_on_the_unit(row: Row, other: Row) -> bool:
    if not ((ours := row.rate("tokens")) and (theirs := other.rate("tokens"))):
        return False
    in_tokens, in_samples = ours / theirs, (row.samples_per_s or 0) / (other.samples_per_s or 1)
    lesser, greater = sorted((in_tokens, in_samples))
    return greater > 1.15 * lesser and lesser < 1.05 and greater > 0.95


def _counts_differ(row: Row, other: Row) -> bool:
    """Says whether the samples per step differ by over 10%. One side may leave out a short last batch."""
    return not math.isclose(row.samples_per_step or 0, other.samples_per_step or 0, rel_tol=0.1)
