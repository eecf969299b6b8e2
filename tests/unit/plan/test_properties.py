"""What holds for any sweep, on seeded random ones."""

import itertools
import math

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from stepbench.analysis.statistics import speedup
from sweeps import labels, plan_config, plan_experiment, settings_of

seeded = settings(
    derandomize=True,
    deadline=None,
    max_examples=40,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
VALUES = {
    "batch": [1, 2, 8],
    "seq_len": [16, 128, 512],
    "precision": ["fp32", "bf16", "fp16"],
    "lr": [1e-4, 3e-5, 0.5],
    "fused_optimizer": [False, True],
}
axes = {name: st.lists(st.sampled_from(values), min_size=1, unique=True) for name, values in VALUES.items()}
matrices = st.fixed_dictionaries({"batch": axes.pop("batch")}, optional=axes)
rates = st.lists(st.floats(1e-3, 1e6), min_size=2, max_size=8)


@seeded
@given(matrices, st.data())
def test_a_matrix_gives_each_combination_once_but_the_excluded(matrix, data):
    cells = [dict(zip(matrix, values, strict=True)) for values in itertools.product(*matrix.values())]
    kept = data.draw(st.lists(st.sampled_from(cells), min_size=1, unique_by=str))
    plan = plan_experiment(matrix=matrix, exclude=[cell for cell in cells if cell not in kept])
    found = [{name: each[name] for name in matrix} for each in settings_of(plan)]
    assert found == [cell for cell in cells if cell in kept]
    assert len(set(labels(plan))) == len(plan.points) == len(kept)


@seeded
@given(matrices, st.randoms(), st.text(st.characters(categories=["L", "N", "P"]), min_size=1))
def test_ids_depend_on_the_settings_and_not_on_how_they_are_written(matrix, chance, name):
    def typed(value):
        if isinstance(value, bool):
            return "yes" if value else "Off"
        return f"{value:e}" if isinstance(value, float) else str(value).upper()

    order = chance.sample(sorted(matrix), len(matrix))
    again = {axis: [typed(value) for value in reversed(matrix[axis])] for axis in order}
    experiment = {"workload": "bert", "matrix": again, "settings": {"timeout": 7}}
    other = plan_config({"machine_card": False, "experiments": {name: experiment}})
    plan = plan_experiment(matrix=matrix)
    assert set(plan.points) == set(other.points)
    assert set(plan.points).isdisjoint(plan_experiment(matrix=matrix, settings={"seed": 1}).points)


@seeded
@given(rates, rates, st.floats(1e-3, 1e3))
def test_an_interval_holds_its_ratio_inverts_and_ignores_units(ours, baseline, unit):
    found, reverse = speedup(ours, baseline), speedup(baseline, ours)
    scaled = speedup([unit * rate for rate in ours], [unit * rate for rate in baseline])
    assert 0 <= found.low <= found.ratio <= found.high < math.inf
    assert (found.low * reverse.high, found.ratio * reverse.ratio) == pytest.approx((1, 1))
    assert (scaled.low, scaled.high) == pytest.approx((found.low, found.high))
