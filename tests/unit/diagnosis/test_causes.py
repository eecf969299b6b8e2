"""From sampled stacks to parts of a step, and from those to causes with their gains."""

from dataclasses import replace

from stepbench.analysis.causes import causes_of, cures_to_try
from stepbench.programs import call_trees
from stepbench.programs.chores import SplitStep
from stepbench.programs.sampled_time import SampledRank, slow_rank
from stepbench.records import Survey
from stepbench.records.diagnosis import Diagnosis, Part
from stepbench.worker.diagnosis.protocol import GraphBreak, Line, Sample, Sync, Trial, Trials


def calls(*numbers):
    return tuple(Line("train.py", number, "main") for number in numbers)


def test_the_main_line_is_the_deepest_with_over_half_of_the_time_or_the_call_of_a_chore():
    times = {calls(1, 10, 20): 4, calls(1, 10, 21): 4, calls(2): 2}
    assert call_trees.main_line(times).number == 10
    assert call_trees.main_line(times, usual=calls(2)).number == 1
    assert call_trees.main_line({calls(1): 1, calls(2): 1}) is None


def test_a_function_of_many_small_lines_is_charged_to_its_call():
    times = {calls(1, 10): 30, calls(2): 5} | {calls(1, 20 + each): 2 for each in range(10)}
    spots = call_trees.hot_spots(times, least=10)
    assert {spot: sum(map(times.get, stacks)) for spot, stacks in spots.items()} == {
        calls(1, 10): 30,
        calls(1): 20,
    }


def rank(python_ms=2, in_helpers=()):
    """Its plain step takes 10 ms, and every tenth evaluates for 50 ms more."""
    samples, steps = [], {}
    for step in range(100):
        times = {("python", 1): python_ms, ("data", 2): 1, ("forward", 3): 2, ("backward", 4): 7 - python_ms}
        samples += [Sample(step, ms, phase, list(calls(line))) for (phase, line), ms in times.items()]
        steps[step] = SplitStep(10, {} if step % 10 else {"evaluation": 50})
        if not step % 10:
            samples.append(Sample(step, 50, "chore", list(calls(9, 30))))
    return SampledRank(samples, list(in_helpers), steps, list(steps), Survey(0, 100, 100, 100, 100, 0), 10)


def test_the_phases_add_up_to_the_plain_step_and_a_chore_has_the_line_that_calls_it():
    found = rank(in_helpers=[Sample(0, 5, "data", list(calls(41)))])
    phases = {part.kind: (round(part.ms, 6), part.line.number) for part in found.phases()}
    assert phases == {"backward": (5, 4), "python": (2, 1), "forward": (2, 3), "data": (1, 41)}
    assert found.chore("evaluation", 5) == Part("evaluation", 5, [5] * 10, calls(9)[0])


def test_a_few_long_calls_are_enough_samples_and_a_few_short_ones_are_not():
    long, short = (
        replace(rank(), samples=[Sample(n, ms, "python", []) for n in range(1, 6)]) for ms in (200, 10)
    )
    assert long.has_enough_samples and not short.has_enough_samples


def test_the_slow_rank_is_the_one_that_waits_least():
    assert slow_rank([rank(), rank(python_ms=6), rank()]) == 1
    assert slow_rank([rank(), rank(python_ms=3)]) is None and slow_rank([rank()]) is None


def diagnosis(workers=0, chores=None, **phases_ms):
    phases, chores = (
        [Part(kind, ms, [0.99 * ms, ms, 1.01 * ms]) for kind, ms in each.items()]
        for each in (phases_ms, chores or {})
    )
    return Diagnosis(phases, chores, phases, {}, workers)


def gains(found, *trials, is_on_gpu=False, syncs=()):
    causes = causes_of(found, Trials(list(trials), list(syncs)), is_on_gpu)
    return [(each.name, each.gain and round(each.gain.ratio, 2)) for each in causes]


def test_a_gain_is_that_of_the_whole_run_and_the_largest_comes_first():
    found = diagnosis(data=6, backward=4, chores={"evaluation": 10})
    trial = Trial("replay_batches", [8, 8.1, 7.9, 8], [20] * 4)
    assert cures_to_try(found) == ["replay_batches", "no_anomaly_detection", "fewer_threads", "skip_syncs"]
    assert gains(found, trial) == [("evaluation", 2), ("loader", 1.43)]


def test_pausing_the_collector_saves_its_full_collections_once():
    found = diagnosis(collecting=2, backward=8, chores={"garbage": 10})
    assert gains(found, Trial("pause_collector", [8] * 4, [10] * 4)) == [("garbage", 2.5)]


def test_a_trial_that_shows_no_clear_gain_names_no_cause():
    found = diagnosis(data=5, backward=5)
    assert gains(found, Trial("replay_batches", [5, 12, 6, 11], [10] * 4)) == []
    assert gains(diagnosis(backward=5), Trial("fewer_threads", [14] * 4, [10] * 4)) == []


def test_a_wait_for_data_that_had_no_trial_is_named_without_a_gain():
    assert gains(diagnosis(data=5, backward=5)) == [("loader", None)]


def test_a_line_gains_its_own_time_only_where_nothing_else_works_meanwhile():
    assert gains(diagnosis(python=5, data=2, backward=3))[0] == ("python", 2)
    assert gains(diagnosis(workers=2, python=5, data=2, backward=3))[0] == ("python", None)
    assert gains(diagnosis(python=5, backward=5), is_on_gpu=True) == [("python", None)]
    assert gains(diagnosis(python=3, waiting=5, backward=2)) == [("waiting", 2), ("python", None)]


def test_a_line_that_waits_for_the_gpu_is_judged_by_its_trial_alone():
    found, (reading, copying) = diagnosis(python=8, backward=2), calls(7, 3)
    found.lines = [Part("python", 8, [], reading)]
    syncs = [Sync(copying, 2), Sync(reading, 1)]
    assert gains(found, Trial("skip_syncs", [10] * 4, [10] * 4), is_on_gpu=True, syncs=syncs) == []
    (cause,) = causes_of(found, Trials([Trial("skip_syncs", [8] * 4, [10] * 4)], syncs), is_on_gpu=True)
    assert (cause.name, cause.line, cause.gain.ratio) == ("synchronisation", reading, 1.25)


def test_graph_breaks_are_a_cause_only_where_much_time_is_spent_between_graphs():
    found = diagnosis(forward=10)
    found.graph_breaks, found.between_graphs_ms = [GraphBreak(calls(4)[0], "Tensor.item", 0.2)], 0.2
    assert gains(found) == []
    found.between_graphs_ms = 3
    assert gains(found) == [("graph_breaks", None)]


def test_a_line_also_gains_the_collections_that_it_sets_off():
    found = diagnosis(python=4, collecting=1, backward=5)
    found.lines[0].line = found.lines[1].line = calls(7)[0]
    assert gains(found) == [("python", 2)]


def test_a_line_that_mostly_sets_off_collections_is_not_named_before_them():
    found = diagnosis(python=1, collecting=6, backward=3)
    found.lines[0].line = found.lines[1].line = calls(7)[0]
    assert gains(found, Trial("pause_collector", [4] * 4, [10] * 4)) == [("garbage", 2.5), ("python", 1.11)]
