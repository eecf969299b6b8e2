"""A run is told when the guard on files may have slowed it."""

import pytest

from stepbench.worker import guard_client


@pytest.mark.parametrize(("held_ms", "warns"), [(19, False), (21, True)])
def test_only_the_guards_work_inside_the_timed_second_counts(held_ms, warns, tmp_path, monkeypatch):
    monkeypatch.setenv(guard_client.GUARD, str(tmp_path))
    counters, delay = guard_client.counters(str(tmp_path)), guard_client.Delay()
    counters[guard_client.BUSY_NS] += 10**9
    delay.start()
    counters[guard_client.BUSY_NS] += held_ms * 10**6
    delay.stop()
    counters[guard_client.BUSY_NS] += 10**9
    assert bool(delay.warnings(timed_s=1)) == warns
