"""How often a race's verdict is false, and how often its interval covers the truth."""

from races import race


def bench_simulated_races():
    for name, changes, truth in (
        ("only the seeds differ", {}, 1),
        ("only the seeds differ, and the runs end by themselves", {"ending": "finished"}, 1),
        ("1.5 times the learning", {"learning": 1.5}, 1.5),
        ("0.8 times the learning", {"learning": 0.8}, 0.8),
        ("a quarter of the batch, in a quarter of the time", {"batch": 4, "step_s": 0.0025}, 1),
    ):
        found = [race(seed, **changes) for seed in range(200)]
        wrong = {"faster": truth <= 1, "slower": truth >= 1}
        yield (
            f"{name}: of 200, {sum(wrong.get(each.verdict, False) for each, _ in found)} verdicts are false, "
            f"{sum(each.verdict == 'inconclusive' for each, _ in found)} are inconclusive, and "
            f"{sum(each.low <= truth <= each.high for each, _ in found)} intervals cover the truth; "
            f"{sum(bool(censored) for _, censored in found)} have censored runs"
        )
