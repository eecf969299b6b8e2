"""The one clock of our trainer and of scripts."""

import functools
import weakref
from types import SimpleNamespace

import pytest
import torch

from lagging_gpu import LaggingGpu
from stepbench.backends import sensors
from stepbench.backends.base import Throttling
from stepbench.backends.cpu import Cpu
from stepbench.training.engine import StepOutput
from stepbench.worker import ranks, recorder
from stepbench.worker.diagnosis.syncs import find_syncs, without_syncs
from stepbench.worker.protocol import Step
from stepbench.worker.worker import Worker


def take(timer, clock, *seconds):
    for _, each in zip(timer.time(len(seconds)), seconds, strict=True):
        clock.now += each
        timer.end_step(SimpleNamespace(read=Step))


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=100.0)
    monkeypatch.setattr(recorder, "clock", SimpleNamespace(now=lambda: clock.now))
    return clock


def test_the_wait_between_two_turns_is_in_no_step(clock):
    timer = recorder.StepRecorder()
    take(timer, clock, 0.25, 0.5)
    clock.now += 60
    take(timer, clock, 0.125)
    assert [step.ms for step in timer.read()] == [250, 500, 125]


def test_on_a_cpu_no_loss_outlives_its_step_and_reading_it_is_not_timed(clock):
    class Taken:
        def read(self):
            clock.now += 60
            return Step()

    timer, kept = recorder.StepRecorder(), weakref.WeakSet()
    for _ in timer.time(3):
        assert not kept
        clock.now += 0.25
        kept.add(taken := Taken())
        timer.end_step(taken)
        del taken
    assert [step.ms for step in timer.read()] == [250] * 3


def test_power_and_throttling_are_read_around_the_timed_steps(clock, monkeypatch):
    monkeypatch.setattr(sensors, "time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(Cpu, "sensor_id", lambda *_: "GPU-1")
    monkeypatch.setattr(Cpu, "joules", lambda *_: 300 * clock.now)
    monkeypatch.setattr(Cpu, "throttling", lambda *_: Throttling(clock.now, {"heat": clock.now / 2}))
    take(timer := recorder.StepRecorder(), clock, 1, 1)
    assert timer.power_w() == pytest.approx(300)
    assert timer.warnings(2) == ["a GPU was throttled by heat for over 5% of the timed window"]


@pytest.fixture
def gpu(clock, monkeypatch):
    return LaggingGpu(clock).install(functools.partial(monkeypatch.setattr, raising=False))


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


def test_work_that_is_left_to_another_stream_counts(clock, gpu):
    timer = recorder.StepRecorder(torch.device("cuda"))
    for _ in timer.time(4):
        gpu.launch(0.125)
        gpu.launch_on_another_stream(0.5)
        timer.end_step(SimpleNamespace(read=Step))
    assert sum(step.ms for step in timer.read()) == 4 * 500


def test_no_work_of_the_device_runs_into_another_points_turn(clock, gpu):
    channel = SimpleNamespace(
        request=SimpleNamespace(turns=2), wait_for_turn=lambda: gpu.idle_from > clock.now
    )
    worker = Worker(channel, None, recorder.StepRecorder(torch.device("cuda")))
    gpu.launch(5)
    assert worker.wait_for_turn() is False


def test_a_rank_is_stopped_only_once_nccls_watchdog_has_seen_its_collectives_end(clock, gpu, monkeypatch):
    monkeypatch.setattr(ranks, "are_joined", lambda: True)
    monkeypatch.setattr(ranks, "time", SimpleNamespace(sleep=lambda s: setattr(clock, "now", clock.now + s)))
    channel = SimpleNamespace(request=SimpleNamespace(turns=2), wait_for_turn=lambda: clock.now)
    gpu.launch(5)
    stopped_at = Worker(channel, None, recorder.StepRecorder(torch.device("cuda"))).wait_for_turn()
    assert stopped_at - gpu.idle_from > 0.2  # The watchdog looks every 0.1 s.


def test_the_time_after_a_scripts_last_step_starts_when_the_device_has_ended_it(clock, gpu):
    (timer := recorder.StepRecorder(torch.device("cuda"))).restart()
    gpu.launch(5)
    timer.end_step(SimpleNamespace(read=Step))
    clock.now += 7
    assert clock.now - timer.last_ended == 2


@pytest.mark.parametrize("runtime", ["CUDA", "HIP"])
def test_waits_are_found_on_either_vendor_and_still_wait(clock, gpu, runtime):
    synchronize, timer = torch.cuda.synchronize, recorder.StepRecorder(torch.device("cuda"))
    steps = find_syncs(timer, 2, 60)
    with pytest.raises(StopIteration) as ended:
        while True:
            next(steps)
            gpu.launch(1), synchronize()
            assert clock.now == gpu.idle_from
            gpu.read_back(runtime)
            timer.end_step(SimpleNamespace(read=Step))
    assert [each.per_step for each in ended.value.value] == [1, 1]


@pytest.mark.parametrize(("caller", "waits"), [("__main__", 0), ("torch._inductor.cudagraph_trees", 1)])
def test_a_trial_skips_only_the_scripts_own_waits(gpu, caller, waits):
    with without_syncs(torch.device("cuda"), lambda: 0):
        exec("torch.cuda.synchronize()", {"__name__": caller, "torch": torch})
    assert gpu.waits == waits


def test_the_recorder_lets_go_of_a_steps_tensors_once_it_has_read_them(clock):
    timer, loss = recorder.StepRecorder(), torch.ones(())
    timer.end_step(StepOutput({"samples": 1}, loss))
    held = weakref.ref(loss)
    del loss
    assert held() is not None
    assert [step.loss for step in timer.read()] == [step.loss for step in timer.read()] == [1]
    assert held() is None
