"""The sampler's files, from the probe to one record for each rank."""

import contextlib
import os
import random
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from profagent._breakdown import lines, tree
from profagent._errors import Unreadable
from profagent._measure.evidence import Evidence
from profagent._probe import frames, handover, sampler
from profagent._records import packed, places
from profagent._records.archived import StackSamples
from profagent._ship import stack_samples
from profagent._spool import samples
from sampled import MODEL, library, own

texts = st.text().filter(lambda text: "\0" not in text)
stacks = st.lists(st.tuples(texts.map("/{}".format), st.integers(0, 10**6), texts), min_size=1, max_size=4).map(tuple)


@pytest.fixture
def written(tmp_path, monkeypatch):
    monkeypatch.setenv("PROFAGENT_TASK", "0.3")
    (tmp_path / "samples").mkdir()

    def write(table, pid=None, parent=1):
        own = sampler.Sampler(str(tmp_path), 0)
        own.main, own.parent = table, parent
        with monkeypatch.context() as patch:
            patch.setattr(sampler.os, "getpid", lambda: pid or 1)
            own.write()
        return tmp_path / "samples" / os.path.basename(own.path)

    return write


@given(stacks, st.integers(0, 400), st.binary(max_size=3))
def test_any_stack_comes_back_and_any_damage_is_named(written, stack, at, noise):
    data = written({(stack, sampler.PYTHON): 1.5}).read_bytes()
    decoded = samples.decode(data)
    assert (decoded.task, decoded.sums) == ("0.3", [(("start-up", 0, sampler.PYTHON, stack), 1.5)])
    with contextlib.suppress(Unreadable):
        assert len(samples.decode(data[:at] + noise + data[at + 1 :]).sums) <= 1


def test_a_week_of_ever_new_stacks_keeps_the_hot_one_and_all_the_time():
    table = {}
    for number in range(20_000):
        sampler.add(table, (own(f"f:{number}"), 0), 1)
        sampler.add(table, (own("hot:1"), 0), 0.25)
    assert len(table) <= sampler.MAX_STACKS and (table[own("hot:1"), 0], sum(table.values())) == (5000, 25_000)


def test_a_rank_s_stored_samples_fit_their_budget_and_keep_the_hot_stack_and_all_the_time(tmp_path):
    noise = random.Random(0)
    light = [own(*(f"f{noise.random()}:1" for _ in range(4))) for _ in range(3000)]
    sums = [(("steps", 1, 0, stack), 1.0) for stack in light] + [(("steps", 1, 0, own("hot:7")), 9.0)]
    data = stack_samples.pack(sums, [])
    (tmp_path / "rank.json.gz").write_bytes(data)
    record = packed.try_read(tmp_path / "rank.json.gz", StackSamples)
    assert stack_samples.MOST_BYTES / 2 < len(data) <= stack_samples.MOST_BYTES
    assert sum(each.seconds for each in record.stacks) == 3009 and own("hot:7")[0] in record.frames
    for damaged in (data[:-900], data[:50] + data[51:], b""):
        (tmp_path / "rank.json.gz").write_bytes(damaged)
        assert packed.try_read(tmp_path / "rank.json.gz", StackSamples) is None


def test_a_long_job_s_samples_are_stored_ever_less_often():
    assert [stack_samples.next_interval(*at) for at in ((5, 5), (60, 600), (150, 3600), (600, 10**6))] == [
        10,
        60,
        180,
        600,
    ]


def test_the_files_of_ended_workers_are_folded_and_still_count_for_their_rank(written, tmp_path):
    stack = own("decode:3") + library("torch/utils/data/_utils/worker.py", "_worker_loop")
    written({(own("train:9"), 0): 7}, pid=os.getpid())
    for _ in range(2):
        for number in range(100):
            written({(stack, 0): 1}, pid=5_000_000 + number, parent=os.getpid())
        names = [name for name in os.listdir(tmp_path / "samples") if name[0] != "."]
        processes = samples.read_all(tmp_path / "samples", names)
    processes[0].process = "rank"
    record = samples.as_record(samples.by_rank(processes, {"rank"})[0]["rank"])
    assert [(each.phase, each.seconds) for each in record.stacks] == [("start-up", 7), ("workers", 200)]
    assert len(os.listdir(tmp_path / "samples")) == 2


def hot_lines(sums):
    return lines.hottest(tree.of(Evidence("job", {}, stack_samples={0: lambda: samples.as_record(sums)})), 5)


@pytest.mark.parametrize(("computing", "function"), [(19, "simulate"), (3, "poll")])
def test_a_sleep_is_charged_to_children_that_compute_for_as_long(computing, function):
    sums = [
        ((sampler.MAIN, 0, sampler.IDLE, own("poll:21")), 10),
        ((sampler.OTHER_THREADS, 0, sampler.NATIVE, own("simulate:10")), computing),
    ]
    assert [(each.function, each.seconds) for each in hot_lines(sums)] == [(function, 10)]


def test_a_sleep_beside_a_longer_wait_for_children_keeps_its_line():
    waiting = (("/usr/lib/python3.11/threading.py", 320, "wait"), *own("main:16"))
    sums = [
        ((sampler.MAIN, 0, sampler.IDLE, own("main:10")), 1),
        ((sampler.MAIN, 0, sampler.IDLE, waiting), 3),
        ((sampler.OTHER_THREADS, 0, sampler.NATIVE, own("simulate:5")), 12),
    ]
    assert [(each.line, each.seconds) for each in hot_lines(sums)] == [(5, 3), (10, 1)]


@pytest.mark.parametrize(
    ("stack", "expected"),
    [
        (MODEL + own("<module>:9", "run:3", "<lambda>:4"), ("train.py", 4, "run")),
        (own("outer.<locals>.<genexpr>:4") + own("consume:8"), ("train.py", 4, "outer")),
        (
            (("/tmp/torchinductor_ada/c7.py", 1, "call"), ("<eval_with_key>.3", 2, "forward"), *own("run:3")),
            ("train.py", 3, "run"),
        ),
        (
            MODEL
            + library("nanoapp/loop.py", "fit")
            + library("click/core.py", "main")
            + (("/env/bin/nanoapp", 8, "<module>"),),
            ("loop.py", 1, "fit"),
        ),
    ],
    ids=["a lambda", "a generator that another consumes", "generated code", "an installed program"],
)
def test_the_user_s_own_frame_is_found(stack, expected):
    place = places.of(stack)
    assert (place.file, place.line, place.function) == expected


@pytest.mark.parametrize("own", [None, 0.02])
def test_a_switch_interval_that_the_job_sets_outlasts_the_quick_handover(own):
    before = sys.getswitchinterval()
    try:
        with handover.quick():
            if own:
                sys.setswitchinterval(own)
            seen = sys.getswitchinterval()
        assert [seen, sys.getswitchinterval()] == pytest.approx([own or before] * 2)
    finally:
        sys.setswitchinterval(before)


def test_a_pool_s_resource_tracker_only_waits():
    for path in ("/usr/lib/python3.11/multiprocessing", "/env/site-packages/joblib/externals/loky/backend"):
        assert frames.activity([(f"{path}/resource_tracker.py", 9, "main"), ("<string>", 1, "<module>")]) == "waiting"
