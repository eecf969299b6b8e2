import numpy as np
import pytest
from scipy import stats

from stepbench.analysis.statistics import Speedup, speedup, throughput


def test_throughput_is_total_work_over_total_time():
    # 60 samples in 2 s, then 60 in 1 s.
    assert throughput([30, 60]) == pytest.approx(120 / 3)


def test_the_interval_is_as_wide_as_scipys_welch_interval_on_logarithms():
    rates, baseline = [120, 131, 127], [100, 104, 97, 99]
    expected = stats.ttest_ind(np.log(rates), np.log(baseline), equal_var=False).confidence_interval()
    found = speedup(rates, baseline)
    assert np.log(found.high / found.low) == pytest.approx(expected.high - expected.low)
    assert found.low == pytest.approx(np.exp(expected.low), rel=1e-3)


def test_one_run_gets_no_interval_and_no_verdict():
    assert speedup([900], [100, 101]).low is None
    assert speedup([900], [100, 101]).verdict == "inconclusive"


@pytest.mark.parametrize(
    ("low", "high", "verdict"),
    [
        (1.01, 1.2, "faster"),
        (0.5, 0.99, "slower"),
        (0.99, 1.01, "same"),
        (1.005, 1.015, "same"),
        (0.97, 1.01, "inconclusive"),
    ],
)
def test_the_verdict_follows_the_interval(low, high, verdict):
    assert Speedup((low * high) ** 0.5, low, high).verdict == verdict


@pytest.mark.parametrize(
    ("repeats", "noise"), [(3, (0.03, 0.03)), (3, (0.02, 0.06)), (5, (0.05, 0.05)), (10, (0.1, 0.02))]
)
def test_intervals_cover_the_truth_and_equal_points_are_rarely_told_apart(repeats, noise):
    random = np.random.default_rng(0)
    trials = [
        speedup(*(np.exp(random.normal(0, each, repeats)).tolist() for each in noise)) for _ in range(4000)
    ]
    assert 0.93 <= np.mean([trial.low <= 1 <= trial.high for trial in trials]) <= 0.97
    assert np.mean([trial.verdict in ("faster", "slower") for trial in trials]) <= 0.06


def test_inconclusive_says_how_many_more_repeats_would_settle_it():
    # A 5% gain under 5% noise: n = 2 x (t x 0.05 / ln 1.05)^2, which is 10 with t(18) = 2.10.
    noise = np.exp([-0.05, 0, 0.05])
    assert speedup(list(105 * noise), list(100 * noise)).more_repeats == 10 - 3
    assert speedup(list(205 * noise), list(100 * noise)).more_repeats is None
