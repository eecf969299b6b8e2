"""The one clock of our trainer and of scripts."""

import weakref
from types import SimpleNamespace

import pytest
import torch

from stepbench.backends import sensors
from stepbench.backends.base import Throttling
from stepbench.backends.cpu import Cpu
from stepbench.training.engine import StepOutput
from stepbench.worker import recorder
from stepbench.worker.protocol import Step
from stepbench.worker.worker import Worker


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
    monkeypatch.setattr(sensors, "time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(Cpu, "sensor_id", lambda *_: "GPU-1")
    monkeypatch.setattr(Cpu, "joules", lambda *_: 300 * clock.now)
    monkeypatch.setattr(Cpu, "throttling", lambda *_: Throttling(clock.now, {"heat": clock.now / 2}))
    take(timer := recorder.StepRecorder(), clock, 1, 1)
    assert timer.power_w() == pytest.approx(300)
    assert timer.warnings(2) == ["a GPU was throttled by heat for over 5% of the timed window"]


class LaggingGpu:
    """Stands for `torch.cuda`. Its work ends later than it is launched, and only `synchronize` waits."""

    def __init__(self, clock):
        self.clock, self.idle_from, self.waits = clock, clock.now, 0

    def launch(self, seconds):
        self.idle_from = max(self.idle_from, self.clock.now) + seconds

    def synchronize(self, device):
        self.clock.now, self.waits = max(self.clock.now, self.idle_from), self.waits + 1

    def current_stream(self, device):
        return None

    def Event(self, enable_timing):
        def elapsed_time(other):
            assert other.at <= self.clock.now, "the device has not reached this event"
            return 1000 * (other.at - event.at)

        event = SimpleNamespace(elapsed_time=elapsed_time)
        event.record = lambda stream: setattr(event, "at", max(self.idle_from, self.clock.now))
        return event


@pytest.fixture
def gpu(clock, monkeypatch):
    monkeypatch.setattr(recorder, "torch", SimpleNamespace(cuda=(gpu := LaggingGpu(clock))))
    monkeypatch.setattr(recorder, "gpu_id", lambda device: None)
    return gpu


@pytest.mark.parametrize(("host_s", "device_s"), [(0.125, 0.5), (0.5, 0.125)])
def test_a_step_on_a_gpu_lasts_as_long_as_the_slower_side_and_waits_for_nothing(clock, gpu, host_s, device_s):
    timer = recorder.StepRecorder(torch.device("cuda"))
    gpu.launch(60)  # The warm-up is still running.
    waits = []
    for _ in timer.time(3):
        gpu.launch(device_s)
        clock.now += host_s
        timer.end_step(SimpleNamespace(read=Step))
        waits.append(gpu.waits)
    assert [step.ms for step in timer.read()] == [500] * 3 and len(set(waits)) == 1


def test_no_work_of_the_device_runs_into_another_points_turn(clock, gpu):
    channel = SimpleNamespace(
        request=SimpleNamespace(turns=2), wait_for_turn=lambda: gpu.idle_from > clock.now
    )
    worker = Worker(channel, None, recorder.StepRecorder(torch.device("cuda")))
    gpu.launch(5)
    assert worker.wait_for_turn() is False


def test_the_recorder_lets_go_of_a_steps_tensors_once_it_has_read_them(clock):
    timer, loss = recorder.StepRecorder(), torch.ones(())
    timer.end_step(StepOutput({"samples": 1}, loss))
    held = weakref.ref(loss)
    del loss
    assert held() is not None
    assert [step.loss for step in timer.read()] == [step.loss for step in timer.read()] == [1]
    assert held() is None
