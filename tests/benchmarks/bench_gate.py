"""How often an agent that asks up to six times gets an edit kept, on made-up throughputs."""

from collections import Counter

from asking import after_retries
from simulated import plan_points


def counted(edits, **case):
    found = Counter(after_retries(seed, **case).choice for seed in range(edits))
    return ", ".join(f"{found[choice]} {choice}" for choice in ("keep", "reject", "undecided"))


def bench_gate_of_edits_that_change_nothing():
    for noise in (0.01, 0.05):
        yield f"noise {noise:.0%}, 100 edits: {counted(100, noise=noise)}"
    plans = [plan_points(2, repeats=count) for count in (3, 5, 8, 12, 16, 20)]
    yield f"noise 5%, 400 edits, with `repeats` raised from 3 to 20: {counted(400, noise=0.05, plans=plans)}"


def bench_gate_of_real_changes():
    yield f"5% faster, noise 5%, 100 edits: {counted(100, noise=0.05, speedup=1.05)}"
    gate = plan_points(2)
    gate.experiments[0].fails_on_slower = True
    found = counted(100, noise=0.05, speedup=0.97, plans=[gate] * 6)
    yield f"a gate, 3% slower, noise 5%, 100 edits: {found}"


def bench_gate_of_harmless_commits():
    gate = plan_points(2)
    gate.experiments[0].fails_on_slower = True
    for noise in (0.01, 0.05):
        found = counted(100, noise=noise, plans=[gate] * 6)
        yield f"a gate, no change, noise {noise:.0%}, 100 edits: {found}"
