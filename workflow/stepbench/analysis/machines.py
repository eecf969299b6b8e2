"""Collects what stored runs say of the hardware and software that they ran on."""

from collections import Counter

from stepbench.analysis.stored_results import StoredResults
from stepbench.records import Result


def facts(result: Result) -> dict[str, str]:
    machine = result.hardware
    gpus = ", ".join(f"{count} x {name}" for name, count in Counter(machine.gpus).items())
    return {
        "host": result.host,
        "CPU": f"{machine.cpu}, {machine.threads} threads",
        "GPUs": gpus or "none",
        **({"driver": machine.driver} if machine.driver else {}),
        **result.software,
        **result.inherited_env,
    }


def merged_facts(results: list[Result]) -> dict[str, str]:
    values: dict[str, dict[str, None]] = {}
    for result in results:
        for name, value in facts(result).items():
            values.setdefault(name, {})[value] = None
    return {name: "; ".join(sorted(seen)) for name, seen in values.items()}


def machines(stored: StoredResults) -> list[dict[str, str]]:
    """Describes each kind of hardware. It skips imports, which ran elsewhere, and possible failed starts."""
    kinds: dict[tuple[str, ...], list[Result]] = {}
    for job, attempt in stored.attempts.items():
        result, is_ours = attempt.result, not stored.plan.points[stored.jobs[job].point].source
        if is_ours and result.status in ("ok", "no_effect", "oom"):
            kinds.setdefault((result.hardware.cpu, *result.hardware.gpus), []).append(result)
    return [merged_facts(results) for results in kinds.values()]
