"""Launches a script again after it has run out of memory, to say what had filled that."""

from pathlib import Path

import msgspec

from stepbench.passes.base import Pass
from stepbench.records import Job
from stepbench.worker.diagnosis.protocol import PEAK_SUFFIX, Peak
from stepbench.worker.protocol import rank_file

_STEPS = (0, 3)
"""The second step is the first to hold the optimiser's state."""
_PHASES = {"forward": "in the forward pass", "backward": "in the backward pass", "optimiser": "in the update"}
_KINDS = {"optimiser": "the optimiser's state", "other": "other tensors"}


class FollowingMemory(Pass):
    kind, task = "memory", "memory_until_full"
    is_capped = True

    @classmethod
    def job(cls, run: Job) -> Job:
        return Job(f"{run.point}-{cls.kind}", cls.kind, run.point, steps=_STEPS, needs=run.needs)

    @staticmethod
    def explanation(folder: Path, ran_out: bool) -> str:
        """Gives a sentence on the fullest rank, or an empty text if no tensor was seen."""
        files = folder.glob(Path(rank_file(".", "*", PEAK_SUFFIX)).name)
        peaks = [msgspec.json.decode(file.read_bytes(), type=Peak) for file in files]
        if not (peak := max(peaks, key=lambda each: each.mb, default=None)):
            return ""
        if not ran_out:
            return f"its first steps fit, with {peak.mb:,.0f} MiB of tensors, so the memory fills up later"
        if peak.is_on_gpu and not peak.failed_line:  # It was the host's memory that ran out.
            return ""
        parts = []
        for kind, mb in peak.mb_by_kind().items():
            lines = " and ".join(str(each.line) for each in peak.largest_lines(kind)[:2])
            if mb >= 0.01 * peak.mb:
                parts.append(
                    f"{mb:,.0f} MiB in {_KINDS.get(kind, kind)}" + (f" from {lines}" if lines else "")
                )
        when = _PHASES.get(peak.phase, "in its step")
        more = f", and {peak.failed_line} asked for more" if peak.failed_line else ""
        return f"its tensors had reached {peak.mb:,.0f} MiB {when}: {', '.join(parts)}{more}"
