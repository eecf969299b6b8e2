"""A trace that is read in pieces gives what it would give whole, wherever the pieces end."""

import gzip
import json
import os
import re
import threading
import tracemalloc
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from stepbench.errors import InputError
from stepbench.readers.files import Truncated
from stepbench.readers.profiles import forked, json_files
from traces import launching

seeded = settings(
    derandomize=True,
    deadline=None,
    max_examples=100,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
LAYOUTS = [{}, {"indent": 1}, {"indent": "\t", "sort_keys": True}, {"separators": (",", ":")}]
EVENTS = launching([("aten::mm", [[8, 4], [4, 2]], "sgemm", 40), ("aten::add", None, "a}, {b", 5)], steps=3)

# Whatever could be taken for the start of the list, the end of an event, or the end of the list.
texts = st.sampled_from(["a", "}, {", "},{", '"}, {"', "\\", "}]", "é", "traceEvents", '"traceEvents": ['])
values = st.recursive(
    texts | st.integers(-9, 9),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=6,
)
objects = st.dictionaries(texts, values | st.just([{"a": 1}, {"a": 2}]), max_size=3)


@seeded
@given(
    st.lists(objects, max_size=8),
    st.none() | st.tuples(objects, objects),
    st.sampled_from(LAYOUTS),
    st.integers(1, 60),
)
def test_the_pieces_add_up_to_what_the_standard_library_reads(monkeypatch, events, around, layout, size):
    monkeypatch.setattr(json_files, "PIECE_BYTES", size)
    document = {"before": around[0], "traceEvents": events, "after": [around[1]] * 2} if around else events
    Path("file").write_bytes(json.dumps(document, ensure_ascii=False, **layout).encode())
    *parts, last = json_files.decode_in_pieces(Path("file"), list | dict, "traceEvents")
    earlier = [event for part in parts for event in part]
    whole = last | {"traceEvents": earlier + last["traceEvents"]} if around else earlier + last
    assert whole == json.loads(Path("file").read_bytes())


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    "save", [str.encode, lambda text: gzip.compress(f"\ufeff{text}".replace("\n", "\r\n").encode())]
)
def test_layout_and_packing_change_nothing(read, monkeypatch, layout, save):
    document = {
        "traceEvents": EVENTS,
        "deviceProperties": [{"name": "A100"}] * 2,
        "distributedInfo": {"rank": 3},
    }
    whole = read(json.dumps(document), with_launchers=True)
    assert (whole.rank, whole.device, whole.kernels[0].total_ns) == (3, "A100", 120_000)
    monkeypatch.setattr(json_files, "PIECE_BYTES", 50)
    assert read(save(json.dumps(document, **layout)), with_launchers=True) == whole


def outcome(read, text):
    try:
        return read(text)
    except InputError as error:
        return str(error)


@seeded
@given(st.integers(40, 10**4), st.integers(0, 30), st.text('",:[]{}\\\n-.9e\0x', max_size=3))
def test_damage_gives_the_same_profile_or_message_in_pieces_as_whole(read, monkeypatch, place, lost, added):
    text = json.dumps({"schemaVersion": 1, "traceEvents": EVENTS, "traceName": "x"}, indent=1)
    place = 40 + place % (len(text) - 40)
    text = text[:place] + added + text[place + lost :]
    monkeypatch.setattr(json_files, "PIECE_BYTES", 10**6)
    whole = outcome(read, text)
    monkeypatch.setattr(json_files, "PIECE_BYTES", 100)
    assert outcome(read, text) == whole


def test_a_fault_in_a_later_piece_is_placed_in_the_file(read, monkeypatch):
    monkeypatch.setattr(json_files, "PIECE_BYTES", 100)
    lines = [json.dumps(event) for event in EVENTS]

    def with_event_20(event):
        return '{"traceEvents": [\n' + ",\n".join([*lines[:20], event, *lines[20:]]) + "]}"

    with pytest.raises(InputError, match="mend line 22, where a name may hold an unescaped quote"):
        read(with_event_20('{"name": "a "b" c"}'))
    with pytest.raises(InputError, match=re.escape("$.traceEvents[20].ts")):
        read(with_event_20('{"ts": []}'))
    for time in ('"nan"', "1e300"):
        with pytest.raises(InputError, match="a call of k at no possible time"):
            read(with_event_20(f'{{"ph": "X", "cat": "kernel", "name": "k", "ts": 1, "dur": {time}}}'))
    text = with_event_20("{}")
    for end in range(100, len(text), 37):
        with pytest.raises(Truncated):
            read(text[:end])


def test_a_damaged_gzip_is_named_and_not_the_json_that_comes_out_of_it(read, monkeypatch):
    monkeypatch.setattr(json_files, "PIECE_BYTES", 100)
    packed = gzip.compress(json.dumps({"traceEvents": EVENTS * 9}).encode(), 0)
    with pytest.raises(InputError, match="damaged gzip"):
        read(packed.replace(b'"cat"', b"#cat#", 1))


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_trace_needs_less_memory_than_its_text(read, monkeypatch, pack):
    monkeypatch.setattr(json_files, "PIECE_BYTES", 2**14)
    text = json.dumps(
        {"traceEvents": launching([("aten::mm", [[8, 4], [4, 2]], "sgemm", 4)] * 3000)}, indent=4
    )
    content = pack(text.encode())
    read(json.dumps(EVENTS))  # fills the caches
    tracemalloc.start()
    try:
        calls, peak = read(content).kernels[0].calls, tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert calls == 3000
    assert peak < len(text) / 2


@seeded
@given(st.lists(objects, max_size=6), objects, st.sampled_from(LAYOUTS), st.integers(2, 5))
def test_shares_that_are_all_valid_add_up_to_the_file(monkeypatch, events, after, layout, count):
    monkeypatch.setattr(json_files, "LEAST_SHARE_BYTES", 1)
    document = {"before": [{}, {}], "traceEvents": events, "after": after}
    Path("file").write_text(json.dumps(document, **layout), "utf-8-sig")
    try:
        *parts, last = (
            piece
            for share in json_files.divide(Path("file"), "traceEvents", count)
            for piece in json_files.decode_in_pieces(Path("file"), list | dict, "traceEvents", share)
        )
    except InputError:
        # A cut can be wrong only where an item, or the text after the list, has a comma between braces too.
        assert re.search(r"\},\s*\{", "".join(map(json.dumps, [*events, after])))
        return
    assert (
        last | {"traceEvents": [event for part in parts for event in part] + last["traceEvents"]} == document
    )


@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
@pytest.mark.parametrize(
    ("old", "new", "is_shared"),
    [
        ("", "", True),
        ("sgemm", "}, {" * 300, False),
        ('"ProfilerStep#2"', '"Profiler"Step#2"', False),
        ('"ProfilerStep#0"', '"Profiler"Step#0"', False),
        ("3}}", "", False),
    ],
    ids=["whole", "with wrong cuts", "damaged late", "damaged early", "truncated"],
)
def test_several_processes_give_what_one_gives(read, monkeypatch, capfd, old, new, is_shared):
    later = launching([("aten::bmm", [[2, 8, 4], [2, 4, 2]], "new_kernel", 7)], steps=4, idle_us=900)
    events = [event | {"pid": 1, "tid": 2} for event in later] + EVENTS
    events = [event for event in events if event["name"] != "a}, {b"]
    text = json.dumps({"traceEvents": events, "distributedInfo": {"rank": 3}}).replace(old, new)
    alone, results, on_all = outcome(read, text), [], forked.on_all
    monkeypatch.setattr(json_files, "LEAST_SHARE_BYTES", 1)
    monkeypatch.setattr(forked, "usable_cores", lambda: 3)
    monkeypatch.setattr(forked, "on_all", lambda *given: results.append(on_all(*given)) or results[0])
    assert outcome(read, text) == alone
    assert (results[0] is not None, capfd.readouterr().err) == (is_shared, "")


@pytest.mark.parametrize(("allowed", "threads", "cores"), [("", 1, 4), ("1", 1, 1), ("64", 1, 4), ("", 2, 1)])
def test_reading_keeps_to_the_cores_that_it_was_given(monkeypatch, allowed, threads, cores):
    monkeypatch.setenv("OMP_NUM_THREADS", allowed)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(4))
    monkeypatch.setattr(threading, "active_count", lambda: threads)
    assert forked.usable_cores() == cores
