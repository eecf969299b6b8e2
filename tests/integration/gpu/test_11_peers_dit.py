"""DiT-XL/2 beside diffusers'. Its speed is set against the aims for one H100, and never asserted."""

from duels import record_a_duel


def test_the_benchmark_runs_to_its_ratio(device, record_property, monkeypatch):
    assert record_a_duel("bench_peer_dit", 700, device, record_property, monkeypatch) > 0
