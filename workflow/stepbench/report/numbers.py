"""Formats numbers as text."""

import math


def number(value: float | None) -> str:
    """Formats a number with at least four significant digits, and never an exponent for a large one."""
    if value is None:
        return ""
    if abs(value) < 1e-4:
        return f"{value:.4g}"
    return f"{value:,.{max(0, 3 - math.floor(math.log10(abs(value))))}f}"


def percent(share: float | None) -> str:
    return "" if share is None else f"{share:.1%}"


def ratio(value: float) -> str:
    return f"{value:.2f}" if value >= 0.1 else f"{value:.2g}"


def milliseconds(value: float) -> str:
    """Formats a time down to the nanosecond, which is all that a clock resolves, and with no exponent."""
    if abs(value) >= 1e-3:
        return number(value)
    return f"{value:.6f}" if round(value, 6) else "0"


def signed(value_ms: float) -> str:
    return f"{'+' if round(value_ms, 6) > 0 else ''}{milliseconds(value_ms)}"


def duration(seconds: float) -> str:
    """Formats a duration in the form that `budget` takes."""
    if seconds < 100:
        return f"{max(1, math.ceil(seconds))}s"
    return f"{math.ceil(seconds / 60)}m" if seconds < 6000 else f"{math.ceil(seconds / 360) / 10:g}h"


def time_span(seconds: float) -> str:
    for unit, size, limit in (("s", 1, 120), ("min", 60, 120), ("h", 3600, 72)):
        if seconds / size < limit:
            return f"{seconds / size:.{int(seconds / size < 20)}f} {unit}"
    return f"{seconds / 86400:,.1f} days"
