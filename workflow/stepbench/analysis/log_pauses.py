"""Keeps a rate that counts evaluation and saving from being set against one that may leave them out."""

from stepbench.analysis.row import Row


def whole_step_ms(row: Row) -> float | None:
    """Gives a step's time with all pauses. An import that counts no samples has them only in its log."""
    if row.point.source and row.log and row.log.whole_steps_per_s:
        return 1000 / row.log.whole_steps_per_s
    return row.whole_step_ms


def why_not_comparable(row: Row, other: Row) -> str | None:
    for blind, paused in ((row, other), (other, row)):
        if _hides_its_pauses(blind) and (share := _paused_share(paused)) > paused.stopping_rule.resolution:
            return (
                f"'{paused.label}' spends {share:.0%} of its time in pauses, and '{blind.label}' does not "
                "show its own; let it log timestamps, or compare steady rates with `stepbench log OLD NEW`"
            )
    return None


def _hides_its_pauses(row: Row) -> bool:
    """Says whether its rate is from a log without a running clock, or is one that a command printed."""
    return row.log.has_rate and not row.log.training_share if row.log else bool(row.point.readout)


def _paused_share(row: Row) -> float:
    whole_ms = whole_step_ms(row)
    return 1 - row.step_ms / whole_ms if row.step_ms and whole_ms else 0
