import math
import random

import pytest

from stepbench.analysis.statistics import Speedup
from stepbench.measure import bisection
from stepbench.measure.bisection import Bisection


def search(parents, is_slower, broken=()):
    found = Bisection(parents)
    while commit := found.next():
        found.found[commit] = "passed over" if commit in broken else "slower" if is_slower(commit) else "good"
    return found


def line(count):
    return {str(n): [str(n - 1)] for n in range(1, count + 1)}


@pytest.mark.parametrize("first", [1, 2, 37, 99, 100])
def test_a_line_of_commits_is_halved(first):
    found = search(line(100), lambda commit: int(commit) >= first)
    assert (found.suspects(), found.last_good_before(str(first), "0")) == ([str(first)], str(first - 1))
    assert len(found.found) <= math.ceil(math.log2(100))


def test_broken_commits_just_before_the_answer_stay_suspects():
    found = search(line(20), lambda commit: int(commit) >= 12, broken={"5", "10", "11", "15"})
    assert (found.suspects(), found.last_good_before("12", "0")) == (["10", "11", "12"], "9")


@pytest.mark.parametrize("seed", range(20))
def test_the_commit_is_found_among_merges(seed):
    chance, parents, ancestors = random.Random(seed), {}, {"0": set()}
    for n in range(1, 41):
        tips = set(parents) - {each for own in parents.values() for each in own}
        own = sorted(tips) if n == 40 else chance.sample(list(ancestors), min(n, chance.choice([1, 1, 2])))
        parents[str(n)], ancestors[str(n)] = own, {str(n)}.union(*(ancestors[each] for each in own))
    cause = chance.choice(list(parents))
    assert search(parents, lambda commit: cause in ancestors[commit]).suspects() == [cause]


@pytest.mark.parametrize(
    ("low", "high", "finding"),
    [
        (0.75, 0.85, "slower"),
        (0.99, 1.01, "good"),
        (1.1, 1.2, "good"),
        (0.93, 1.1, "good"),
        (0.8, 1.1, "passed over"),
    ],
)
def test_a_commit_is_decided_only_where_its_interval_tells(low, high, finding):
    assert bisection.finding(Speedup(math.sqrt(low * high), low, high), Speedup(0.8, 0.78, 0.82)) == finding
