import numpy as np
import pytest

from stepbench.measure.interleaving import warm_turns

NOISE = np.array([-1, 1] * 5)


@pytest.mark.parametrize(
    ("costs", "noise", "turns"),
    [
        ([0, 0], 0, 100),
        ([0, 0], 0.01, 100),  # nothing that noise does not explain
        ([0.001, 0.001], 0, 20),  # 20 turns take 2% from both throughputs
        ([0, 0.001], 0, 5),  # 5 turns take 0.5% from the ratio
        ([0, 0.02], 0.01, 25),  # a hint
        ([0, 0.04], 0.01, 1),
    ],
)
def test_turns_grow_longer_where_a_cold_start_would_bend_the_figures(costs, noise, turns):
    assert warm_turns(100, [list(cost + noise * NOISE) for cost in costs], resolution=0.02001) == turns


def test_noise_alone_seldom_takes_the_turns_away():
    """Steps that vary by a fifth, in a window of 20."""
    pilots = np.random.default_rng(0).normal(0, 0.01, (1000, 3, 10)).tolist()
    assert sum(warm_turns(20, colds, 0.02) < 5 for colds in pilots) < 30
