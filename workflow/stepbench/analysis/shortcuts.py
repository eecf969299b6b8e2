"""Finds a script that looks faster since it does less, or does it after its last step."""

from collections.abc import Iterator

from stepbench.analysis.row import Objection, Row
from stepbench.records import Parity

_LEAST_SHARE, _LEAST_S = 0.1, 1
"""Work that is left over matters from this share of the steps' time on, and from so many seconds."""
_SAME_LENGTH = 0.99


def of_left_over_work(rows: list[Row]) -> Iterator[tuple[Row, Objection]]:
    """Objects where a point's steps pile up work, as in a thread's queue, that ends only after them.

    Under fast-forward any thread falls behind. But the real run cannot end sooner than the fast-forwarded
    one did, so only what that took beyond the time of the real steps counts.
    """
    for row in rows[1:]:
        ours, theirs = row.survey, rows[0].survey
        if not (ours and theirs and ours.elapsed_s and row.whole_step_ms):
            continue
        steps_s = (ours.steps_seen - ours.warmup) * row.whole_step_ms / 1000
        left_over_s = min(ours.left_over_s, ours.elapsed_s - steps_s) - theirs.left_over_s
        if left_over_s > max(_LEAST_S, _LEAST_SHARE * steps_s):
            why = (
                f"it works for {left_over_s:,.1f} s longer after its last step than '{rows[0].label}' does, "
                f"beside {steps_s:,.1f} s for all its steps. If a thread is behind, limit its queue"
            )
            yield row, Objection(why)


def of_an_early_stop(rows: list[Row]) -> Iterator[tuple[Row, Objection]]:
    """Objects where a point failed or gave up under fast-forward, and the baseline did not in that way.

    Fast-forward may be the cause, so the point is not called broken. But nothing shows that it is whole.
    """
    for row in rows[1:]:
        ours, theirs = row.survey, rows[0].survey
        if ours and theirs and ours.broke_off and ours.stopped_by != theirs.stopped_by:
            why = (
                f"after {ours.steps_seen:,} steps {ours.stopped_by}, and '{rows[0].label}' did not. If it "
                "gets further without stepbench, a number of `steps` measures it without fast-forward"
            )
            yield row, Objection(why)


def with_the_length_checked(parity: Parity | None, row: Row, baseline: Row) -> Parity | None:
    """Takes back a pass where the point ends sooner, since the same steps then give another model."""
    if not (parity and parity.state == "pass" and row.survey and baseline.survey):
        return parity
    ours, theirs = row.survey.total_steps, baseline.survey.total_steps or baseline.survey.steps_seen
    # If the baseline does not end where its `total_steps` says, the ends under fast-forward mean nothing.
    ends_elsewhere = baseline.survey.total_steps not in (None, baseline.total_steps)
    if not ours or ours >= _SAME_LENGTH * theirs or ends_elsewhere:
        return parity
    more = "" if baseline.survey.total_steps else " or more"
    detail = (
        f"it ends after {ours:,} steps, and '{baseline.label}' after {theirs:,}{more}; "
        "if they stop by the clock or by the loss, give `total_steps`"
    )
    return Parity("not checked", detail, is_unverified=True)
