import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from stepbench.readers.timeline import timeline
from stepbench.records import Timeline

intervals = st.lists(st.tuples(st.integers(0, 60), st.integers(0, 60)).map(sorted), max_size=6)


def timeline_of(*groups, shift=0):
    return timeline(*(np.array(group, np.int64).reshape(-1, 2) + shift for group in groups))


def test_communication_and_copies_are_exposed_only_where_nothing_hides_them():
    found = timeline_of([(0, 40), (10, 20)], [(30, 70)], [(60, 75), (90, 100)])
    assert found == Timeline(100, 15, 40, 40, 30, 15)
    assert found.overlap_share == 0.25


def test_without_communication_there_is_no_overlap_share():
    assert timeline_of([(0, 5)], [], []).overlap_share is None


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.tuples(intervals, intervals, intervals).filter(any), st.integers(-(2**61), 2**61))
def test_every_part_equals_a_count_of_nanoseconds_wherever_the_clock_starts(groups, shift):
    compute, comm, copies = ({tick for edges in group for tick in range(*edges)} for group in groups)
    edges = [edge for group in groups for interval in group for edge in interval]
    span = max(edges) - min(edges)
    found = timeline_of(*groups, shift=shift)
    assert found == Timeline(
        span_ns=span,
        idle_ns=span - len(compute | comm | copies),
        compute_ns=len(compute),
        comm_ns=len(comm),
        exposed_comm_ns=len(comm - compute),
        exposed_copy_ns=len(copies - comm - compute),
    )
    assert sum(found.parts().values()) == span
