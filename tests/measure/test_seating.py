import pytest

from stepbench.measure.seating import warm_turns


@pytest.mark.parametrize(
    ("colds", "turns"),
    [
        ([(0, 0), (0, 0)], 100),
        ([(-0.01, 0.01), (-0.01, 0.01)], 100),  # nothing that noise does not explain
        ([(0.001, 0.001), (0.001, 0.001)], 20),  # 20 turns take 2% from both throughputs
        ([(0, 0), (0.001, 0.001)], 5),  # 5 turns take 0.5% from the ratio
    ],
)
def test_turns_grow_longer_where_a_cold_start_would_bend_the_figures(colds, turns):
    assert warm_turns(100, colds, resolution=0.02001) == turns
