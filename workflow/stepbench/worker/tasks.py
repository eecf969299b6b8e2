"""What a pass does with a training loop.

Each task is a generator, and its `yield` lets the loop take one step. Our trainer drives it from its own
loop, and a script from the hook on its optimiser.
"""

from __future__ import annotations

import math
import statistics

import torch

from stepbench import backends
from stepbench.errors import Unsupported
from stepbench.worker import clock, evidence, flops, memory, ranks
from stepbench.worker.diagnosis import sampler
from stepbench.worker.diagnosis.graph_breaks import graph_breaks
from stepbench.worker.diagnosis.protocol import GRAPH_BREAKS_SUFFIX
from stepbench.worker.leaks import LeakWatch
from stepbench.worker.parity.recorder import AnchoredRecorder, ParityRecorder
from stepbench.worker.protocol import (
    COLD_TRIALS,
    PILOT_TRIES,
    UNSETTLED,
    Footprint,
    LookAhead,
    Step,
    undisturbed,
)
from stepbench.worker.race.running import train_until_done
from stepbench.worker.recorder import Steps
from stepbench.worker.worker import Worker

SETTLING_STEPS = 40
"""At most this many are added to the warm-up while a loss scale is still falling."""
PILOT_S = 0.5
PILOT_WITH_HELPERS_S = 2
"""This is long enough to use up what a loader's workers made ahead."""
SURVEY_S, MOST_SURVEY_S = 5, 30
"""A survey times steps for so long. A script that is slow to start gets half as long as that took."""
SURVEY_STEPS, MOST_SURVEY_STEPS = 20, 5000
_CACHE_BYTES = 2**26


def timing(worker: Worker) -> Steps:
    """Makes a timed run. Evidence, FLOPs and the check for leaks follow the window, so as not to slow it."""
    request = worker.request
    yield from _warm_up(worker, request.warmup_steps)
    leaks = LeakWatch(worker.recorder)
    yield from _window(worker)
    leaks.close(request.steps)
    worker.sum_up()
    yield from describe(worker)
    if worker.loop.keep_one_shape():  # Kernels that are cached for each new length would look like a leak.
        cap_mb = worker.loop.memory_cap_mb(request.memory_limit_mb)
        worker.report.leak = yield from leaks.confirm(len(worker.report.steps), cap_mb)


def survey(worker: Worker) -> Steps:
    """Makes a script's first run, undisturbed. It is timed by the clock, and then followed further."""
    report, recorder = worker.report, worker.recorder
    yield from _warm_up(worker, worker.request.warmup_steps)
    started = clock.now()
    yield from recorder.time(SURVEY_STEPS)
    worker.sum_up()
    worker.loop.stop_before_side_effects()
    seconds = min(MOST_SURVEY_S, max(SURVEY_S, report.began_s / 2))
    yield from recorder.time(MOST_SURVEY_STEPS, started + seconds - clock.now())
    if ranks.on_any_rank(_has_shifted(recorder.read(report.warmup)), worker.device):
        yield from recorder.time(MOST_SURVEY_STEPS, 2 * seconds)
    worker.sum_up()
    report.ahead = LookAhead()
    yield from describe(worker)
    yield from worker.loop.look_ahead()


def race(worker: Worker) -> Steps:
    """Trains for real, so that the loss can be set against the time. Evidence follows, if the run is cut."""
    yield from train_until_done(worker)
    yield from evidence.gather(worker.loop, worker.device, worker.report)
    worker.channel.deliver()


def sampled_survey(worker: Worker) -> Steps:
    """Makes a survey that also samples where the time goes."""
    sampler.sample_loaders_workers(worker.request.folder)
    yield  # The first step shows that this process is a rank.
    with worker.channel.failing_on_error():
        sampler.sample_a_rank(worker.request.folder, worker.report.rank, lambda: worker.recorder.count)
        worker.channel.save(GRAPH_BREAKS_SUFFIX, graph_breaks())
    yield from survey(worker)


def cures(worker: Worker) -> Steps:
    """Measures what each cure would gain, and what the peak of memory is made of."""
    trials = worker.loop.trials()
    yield from _warm_up(worker, worker.request.warmup_steps - 1)
    yield from worker.recorder.time(1)
    worker.sum_up()
    worker.loop.stop_before_side_effects()
    yield from trials


def memory_until_full(worker: Worker) -> Steps:
    """Follows the tensors of a run that is known to run out of memory."""
    yield from worker.loop.follow_the_memory()
    worker.sum_up()


def plain(worker: Worker) -> Steps:
    """Takes the steps of a timed run and no more, as for a checkpoint or for tuning GEMMs."""
    yield from _warm_up(worker, worker.request.warmup_steps)
    yield from _window(worker)
    worker.sum_up()


def trial(worker: Worker) -> Steps:
    """Does all that a run does with one batch, to see whether that fits in memory."""
    yield from plain(worker)
    yield from describe(worker)
    worker.report.peak_memory_mb = memory.peak_mb(worker.device)


def describe(worker: Worker) -> Steps:
    yield from evidence.gather(worker.loop, worker.device, worker.report)
    worker.channel.deliver()
    if not any("flops" in step.counts for step in worker.report.timed):
        # Every rank has delivered its evidence before any can fail at counting.
        ranks.wait_for_all(worker.device)
        yield from worker.loop.count_flops(count := flops.FlopCount())
        count.add_to(worker.report, worker.loop.flops_advice)
        worker.channel.deliver()


def pilot(worker: Worker) -> Steps:
    """Makes a short run, which shows how long a step takes and whether the point can take turns."""
    request, report, recorder = worker.request, worker.report, worker.recorder
    yield from _warm_up(worker, request.warmup_steps)
    last_step = math.inf if worker.loop.is_endless else recorder.count + request.steps
    most = request.steps if worker.loop.is_endless else (request.steps + 2) // 3
    seconds = PILOT_WITH_HELPERS_S if worker.loop.has_helpers() else PILOT_S
    worker.wait_for_turn()
    for _ in range(PILOT_TRIES):  # A window that met another process's burst is taken again.
        report.warmup = recorder.count
        yield from _fill(worker, seconds, most)
        if not worker.wait_for_turn() or recorder.count + most > last_step:
            break
    report.footprint = Footprint(*memory.footprint(worker.device), worker.loop.has_helpers())
    worker.sum_up()
    if request.turns and not recorder.is_on_gpu:
        trials = min(COLD_TRIALS, len(report.timed), (last_step - recorder.count) / 2)
        yield from _cold_starts(worker, int(trials), report.footprint)


def profile(worker: Worker) -> Steps:
    """Records a few steps. The step before them, unless it is the very first, lets the profiler warm up."""
    request = worker.request
    lead = 1 if request.warmup_steps > 1 else 0
    yield from _warm_up(worker, request.warmup_steps - lead)
    worker.report.warmup += lead
    if request.profiler == "torch":
        yield from _under_torchs_profiler(worker, lead, request.steps)
    else:
        yield from worker.recorder.time(lead)
        with backends.of_device(torch, worker.device).recording(torch, worker.device, ranks.meet_on_the_host):
            # A barrier, as `recorder.time` has, would show as communication.
            worker.recorder.restart()
            yield from _take(request.steps)
            worker.recorder.now()
    worker.sum_up()


def trail(worker: Worker) -> Steps:
    """Sketches the run as it is. A script's launch is dear, so it goes on to serve as a profile too."""
    with ParityRecorder(worker.channel) as recorder:
        yield from _sketch(worker, recorder)
    if (count := worker.request.carried_profile_steps) and torch.profiler.kineto_available():
        first = worker.recorder.count + 1
        yield from worker.loop.beside_the_trail(_under_torchs_profiler(worker, 1, count))
        worker.report.warmup, worker.report.has_carried_profile = first, True
        worker.sum_up()
    yield from worker.loop.follow_the_trail()


first_weights = trail
"""A pass of this name also saves the initial weights, for a model that is written differently."""


def parity(worker: Worker) -> Steps:
    """Sketches steps that start from shared weights, with fixed dropout."""
    with AnchoredRecorder(worker.channel, is_twin=worker.request.task == "twin") as recorder:
        yield from _sketch(worker, recorder)


twin = parity
"""A twin repeats the parity pass more precisely, which shows how much of a difference is rounding."""


def _sketch(worker: Worker, recorder: ParityRecorder) -> Steps:
    """Sketches each step's gradients and update. It takes one more, as a second optimiser updates late."""
    worker.loop.start_parity(recorder)
    last = worker.request.steps + 1
    for number in range(1, last + 1):
        if not (yield from worker.loop.parity_step(number)):
            return
        recorder.after_step(is_last=number == last - 1)  # A script may end before the further one.
        if number >= 2:
            worker.sum_up()


def _take(count: int) -> Steps:
    for _ in range(count):
        yield


def _warm_up(worker: Worker, count: int) -> Steps:
    yield from _take(count)
    while count and not worker.loop.is_settled() and worker.recorder.count < count + SETTLING_STEPS:
        yield
    worker.report.warmup = worker.recorder.count
    worker.loop.open_window()


def _window(worker: Worker) -> Steps:
    """Takes the timed steps. After each turn, other points run and this one is stopped."""
    steps, turns, report = worker.request.steps, worker.request.turns, worker.report
    if not turns:
        yield from worker.recorder.time(steps)
        return
    report.turns = [steps * (turn + 1) // turns - steps * turn // turns for turn in range(turns)]
    worker.wait_for_turn()
    for count in report.turns:
        yield from worker.recorder.time(count)
        report.disturbed.append(worker.wait_for_turn())


def _has_shifted(steps: list[Step]) -> bool:
    """Says whether the last steps are unlike the first, as once a queue of batches has run dry."""
    count = len(steps) // 6
    first, last = (statistics.median(step.ms for step in each) for each in (steps[:count], steps[-count:]))
    return not 1 / UNSETTLED < last / first < UNSETTLED


def _fill(worker: Worker, seconds: float, most: int) -> Steps:
    """Takes one step, and then as many as fill the time on the slowest rank."""
    recorder, first = worker.recorder, worker.recorder.count
    yield from recorder.time(1)
    if worker.report.ranks > 1 and not ranks.are_joined():  # Such ranks could not agree on a count.
        yield from recorder.time(most - 1)
        return
    seconds = ranks.largest(seconds, worker.device)
    for _ in range(2):  # The first step may be unlike the rest.
        steps = recorder.read(first)
        spent_s = ranks.largest(sum(step.ms for step in steps) / 1000, worker.device)
        wanted = round((seconds / spent_s - 1) * len(steps))
        yield from recorder.time(min(most - len(steps), max(0, wanted)))


def _cold_starts(worker: Worker, trials: int, footprint: Footprint) -> Steps:
    """Measures what a turn's first step pays for emptied caches and for waking its threads."""
    other_work = torch.empty(_CACHE_BYTES, dtype=torch.uint8, device="cpu")
    extra_ms, disturbed = [], []
    other_work.add_(1)
    worker.wait_for_turn()
    for _ in range(trials):
        yield from worker.recorder.time(2)
        first, second = worker.recorder.read(-2)
        other_work.add_(1)
        was_disturbed = worker.wait_for_turn()
        if first.spare_calls == second.spare_calls:  # Otherwise one of them evaluated.
            extra_ms.append(first.ms - second.ms)
            disturbed.append(was_disturbed)
    footprint.cold_ms = undisturbed(extra_ms, disturbed)


def _under_torchs_profiler(worker: Worker, lead: int, steps: int) -> Steps:
    if not torch.profiler.kineto_available():
        raise Unsupported(f"torch {torch.__version__} was built without its profiler, Kineto")
    kinds, activities = torch.profiler.ProfilerActivity, [torch.profiler.ProfilerActivity.CPU]
    if of_device := backends.of_device(torch, worker.device).profiler_activity:
        activities.append(getattr(kinds, of_device))
    with torch.profiler.profile(
        activities=activities,
        schedule=torch.profiler.schedule(wait=0, warmup=lead, active=steps, repeat=1),
        record_shapes=True,
        on_trace_ready=lambda done: done.export_chrome_trace(worker.channel.path("trace.json.gz")),
    ) as profiler:
        for count in (lead, steps):
            worker.recorder.restart()
            for number in range(1, count + 1):
                yield
                # The device runs behind the host, and its kernels must fall inside the edges.
                if number == count:
                    worker.recorder.now()
                profiler.step()
