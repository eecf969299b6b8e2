"""The one clock of our trainer and of scripts."""

from types import SimpleNamespace

import pytest

from stepbench.backends.base import SensorReading
from stepbench.backends.cpu import Cpu
from stepbench.worker import recorder
from stepbench.worker.protocol import Step


def take(timer, clock, *seconds):
    for _, each in zip(timer.time(len(seconds)), seconds, strict=True):
        clock.now += each
        timer.end_step(SimpleNamespace(read=Step))


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=100.0)
    monkeypatch.setattr(recorder, "time", SimpleNamespace(perf_counter=lambda: clock.now))
    return clock


def test_the_wait_between_two_turns_is_in_no_step(clock):
    timer = recorder.StepRecorder()
    take(timer, clock, 0.25, 0.5)
    clock.now += 60
    take(timer, clock, 0.125)
    assert [step.ms for step in timer.read()] == [250, 500, 125]


def test_power_and_throttling_are_read_around_the_timed_steps(clock, monkeypatch):
    def read(self, gpu_id):
        return SensorReading(clock.now, 300 * clock.now, clock.now, {"heat": clock.now / 2})

    monkeypatch.setattr(Cpu, "sensor_id", lambda *_: "GPU-1")
    monkeypatch.setattr(Cpu, "read", read)
    take(timer := recorder.StepRecorder(), clock, 1, 1)
    assert timer.power_w() == pytest.approx(300)
    assert timer.warnings(2) == ["a GPU was throttled by heat for over 5% of the timed window"]
