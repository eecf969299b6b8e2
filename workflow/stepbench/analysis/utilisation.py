"""Sets a point's model FLOPs against what its devices can do."""

from stepbench.analysis.row import Row
from stepbench.hardware.peaks import dense_peak_flops


def mfu(row: Row) -> float | None:
    """Gives the model FLOPs utilisation, against the dense peak of the device and precision."""
    return None if passes_the_peak(row) else _share_of_peak(row)


def mfu_measured(row: Row) -> float | None:
    """Gives the model FLOPs utilisation, against the GEMM peak on the machine card."""
    flops = row.mean("flops_per_sample")
    peak = row.peaks.gemm_tflops.get(row.precision) if row.peaks else None
    if not (flops and peak and row.samples_per_s) or passes_the_peak(row):
        return None
    # Where the program starts its own ranks, the card is of one rank with all the cores that they share.
    cards = 1 if row.program.starts_own_ranks and row.device == "cpu" else row.ranks
    return flops * row.samples_per_s / (peak * 1e12 * cards)


def passes_the_peak(row: Row) -> bool:
    """Says whether its FLOPs are more than the device can do, so that they or their type are wrong."""
    return (_share_of_peak(row) or 0) > 1


def _share_of_peak(row: Row) -> float | None:
    flops = row.mean("flops_per_sample")
    if not flops or not row.samples_per_s:
        return None
    peak = dense_peak_flops(row.device, row.precision) if row.report else None
    peak = 1e12 * row.point.peak_tflops.get(row.precision, 0) or peak
    return flops * row.samples_per_s / (peak * row.ranks) if peak else None
