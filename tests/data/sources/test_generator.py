import _thread
import itertools
import os
import signal
import sys
import threading
import time
import tracemalloc
import types
from contextlib import closing

import numpy as np
import pytest

from seqexp.data.batching.options import Lockstep
from seqexp.data.carry import Stateful
from seqexp.data.repeats import without_repeats
from seqexp.data.sources.generator import Generator
from seqexp.errors import SourceFailed, UserError
from seqexp.tasks import NextStep
from seqexp.tasks.auto import Auto
from seqexp.training.feed import TrainingFeed

BOTH_WAYS = pytest.mark.parametrize("workers", [None, 0])


@pytest.fixture
def source(monkeypatch):
    module = types.ModuleType("users_module")
    monkeypatch.setitem(sys.modules, "users_module", module)

    def source(function, **keys):
        module.make = function
        return Generator(**{"train": "users_module:make", "fit_steps": 0} | keys)

    return source


@pytest.fixture
def feed(source):
    streams = []

    def feed(function, size=2, window=4, task=None, **keys):
        task = task or Auto()
        dataset = source(function, fit_lanes=size, **keys).read(task.name)
        streams.append(dataset.stream)
        return TrainingFeed(dataset, task.fitted(dataset), Lockstep(size=size, window=window), Stateful(), seed=0)

    yield feed
    for stream in streams:
        stream.close()


def lanes(feed, epoch=0, windows=None):
    """The first feature of each sequence, as training gets it, in the data's units."""
    found = {}
    with closing(feed.epoch(epoch)) as batches:
        for window, _ in itertools.islice(batches, windows):
            values = feed.task.encoding.input_scale.undo(window.inputs)[window.valid][:, 0]
            for number, value in zip(window.sequence[window.valid].tolist(), values.round(3).tolist(), strict=True):
                found.setdefault(number, []).append(value)
    return found


@BOTH_WAYS
@pytest.mark.parametrize("fit_steps", [0, 1000])
def test_an_error_names_its_sequence_and_never_looks_like_the_end(feed, workers, fit_steps):
    def steps():
        yield from range(49)
        raise KeyError("valve")

    with pytest.raises(SourceFailed, match=r"sequence 1, step 49: .*KeyError: 'valve'") as caught:
        lanes(feed(lambda: [range(60), steps()], workers=workers, fit_steps=fit_steps))
    assert isinstance(caught.value.__cause__, KeyError)


@BOTH_WAYS
def test_an_exit_in_the_function_itself_is_a_failure(feed, workers):
    def make():
        yield range(3)
        sys.exit(0)

    with pytest.raises(SourceFailed, match=r"sequence 1: .*SystemExit"):
        lanes(feed(make, workers=workers))


@pytest.fixture
def stalling():
    over = threading.Event()

    def steps():
        yield from range(7)
        while not over.wait(0.02):
            pass

    yield lambda: [steps()]
    over.set()


@BOTH_WAYS
def test_a_stall_is_an_error_after_the_timeout(feed, stalling, workers):
    with pytest.raises(SourceFailed, match=r"sequence 0, step 7: .* 0\.5 .*data\.timeout"):
        lanes(feed(stalling, workers=workers, timeout=0.5))


@BOTH_WAYS
def test_ctrl_c_works_during_a_stall(feed, stalling, workers, request):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job ignores SIGINT
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    batches = feed(stalling, workers=workers, timeout=20).epoch(0)
    next(batches)
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.1, _thread.interrupt_main).start()
        next(batches)


@BOTH_WAYS
def test_an_empty_sequence_is_skipped_with_a_warning_and_buffers_are_copied(feed, workers, caplog):
    def steps():
        buffer = np.zeros(1)
        for buffer[0] in range(6):
            yield buffer

    def make():
        yield iter(())
        yield steps()
        whole = np.zeros(2)
        for whole[:] in ([7, 8], [9, 10]):
            yield whole

    assert lanes(feed(make, size=4, workers=workers)) == {1: [0, 1, 2, 3, 4, 5], 2: [7, 8], 3: [9, 10]}
    assert "sequence 0 is empty" in caplog.text


def test_an_endless_stream_of_empty_sequences_is_an_error(feed):
    with pytest.raises(SourceFailed, match=r"data.train: 10,000"):
        feed(lambda: itertools.repeat([]), workers=0)


def test_a_function_that_is_used_up_after_one_epoch_is_an_error(feed):
    once = iter([range(5)])
    training = feed(lambda: once)
    assert lanes(training) == {0: [0, 1, 2, 3, 4]}
    with pytest.raises(SourceFailed, match=r"data.train"):
        lanes(training, epoch=1)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ([[[1, 2], [1, 2, 3]]], "sequence 0, step 1: .* 3 "),
        ([[1.0, 2.0], [3.0, np.inf]], "sequence 1, step 1: .*inf"),
        ([[1, "two"]], "step 1: 'two'"),
        ([[np.ones((2, 2))]], r"shape \(2, 2\)"),
        ([[(1, 0.5), (2, "high")]], r"\['high'\]"),
        ([1.0, 2.0], r"return \[steps\]"),
        (None, "data.train.*None"),
    ],
)
def test_what_is_no_step_is_named_with_its_place(feed, given, message):
    with pytest.raises(SourceFailed, match=message):
        lanes(feed(lambda: given))


def test_eight_lanes_are_pulled_at_once(feed):
    together = threading.Barrier(8, timeout=20)

    def steps():
        for step in range(6):
            together.wait()
            yield step

    assert lanes(feed(lambda: [steps() for _ in range(8)], size=8)) == {n: list(range(6)) for n in range(8)}


def test_the_order_depends_on_neither_timing_nor_workers(feed):
    def steps(number):
        for step in range(3 + number * 5 % 7):
            time.sleep(os.urandom(1)[0] / 255_000)
            yield 100 * number + step

    def windows(workers):
        training = feed(lambda: map(steps, range(9)), size=3, workers=workers, fit_steps=20, buffer=2)
        return [(window.inputs.tolist(), window.sequence.tolist()) for window, _ in training.epoch(0)]

    assert windows(None) == windows(2) == windows(0)


@BOTH_WAYS
def test_a_window_is_handed_on_once_its_steps_and_their_targets_have_come(feed, stalling, workers):
    window, _ = next(feed(stalling, window=4, task=NextStep(horizon=3), workers=workers, timeout=20).epoch(0))
    assert window.targets[-1, 0].tolist() == [4, 5, 6]


def test_an_endless_sequence_is_pulled_no_further_than_the_buffer_and_is_closed(feed):
    pulled, closed = [], threading.Event()

    def steps():
        try:
            for step in itertools.count():
                pulled.append(step)
                yield step
        finally:
            closed.set()

    batches = feed(lambda: [steps()], buffer=16).epoch(0)
    next(batches)
    time.sleep(0.1)
    batches.close()
    assert closed.wait(20) and 5 <= len(pulled) <= 5 + 16


def test_memory_does_not_grow_with_the_steps_or_the_sequences(feed):
    batches = feed(lambda: (iter(range(50)) for _ in itertools.count()), size=4, window=50).epoch(0)
    tracemalloc.start()
    try:
        held = [tracemalloc.get_traced_memory()[0] for _ in itertools.islice(batches, 60)]
    finally:
        tracemalloc.stop()
    assert min(held[-10:]) - min(held[10:20]) < 40_000  # a number kept for each step would take 64,000 bytes


@BOTH_WAYS
def test_the_head_spans_every_lane_and_is_trained_on_even_if_it_cannot_be_repeated(feed, workers):
    calls = itertools.count()

    def make():
        offset = 1000 * next(calls)
        return (itertools.count(offset + 100 * number) for number in itertools.count())

    training = feed(make, size=3, fit_steps=30, workers=workers)
    head = [100 * number + step for number in range(3) for step in range(10)]
    scale = training.task.encoding.input_scale
    assert (scale.mean.item(), scale.deviation.item()) == pytest.approx((np.mean(head), np.std(head)))
    assert lanes(training, windows=4) == {n: list(range(100 * n, 100 * n + 16)) for n in range(3)}
    assert lanes(training, epoch=1, windows=1)[0] == [1000, 1001, 1002, 1003]


def test_the_seed_follows_the_split_the_epoch_and_the_data_seed(feed):
    def seeds(data_seed):
        seen = []

        def make(seed, length):
            seen.append(seed)
            return [range(length)]

        name = "users_module:make"
        training = feed(make, valid=name, test=name, seed=data_seed, args={"length": 3})
        assert lanes(training, 0) == lanes(training, 1) == {0: [0, 1, 2]}
        return seen

    assert seeds(0) == seeds(0)
    assert len(set(seeds(0) + seeds(1))) == 8


def test_endless_data_is_read_up_to_max_steps_and_never_split(source):
    def endless():
        return (itertools.count(number) for number in itertools.count())

    survey = source(endless, valid="users_module:make", max_steps=500).survey("auto")
    assert {name: sum(map(len, split)) for name, split in survey.splits.items()} == {"train": 500, "valid": 500}
    assert len(survey.valid) == 8 and "data.max_steps=500" in survey.notes[0]


def test_validation_data_that_repeats_the_training_data_shows_before_it_is_read_whole(source):
    dataset = source(lambda: [itertools.count()], valid="users_module:make", fit_steps=50).read("auto")
    with closing(dataset.stream):
        assert list(dataset.pending) == ["valid"]
        assert "data.valid" in without_repeats(dataset, ["valid"], False).doubts[0]


def test_a_sequence_that_max_steps_cuts_short_has_no_last_step_to_score(source):
    dataset = source(lambda: [[(0, 0.5)] * 3, [(0, 0.5)] * 30], max_steps=20).survey("auto")
    windows = Auto(scored="last").fitted(dataset).scoring_windows(dataset.train, size=2)
    assert [number for window in windows for number in window.sequence[window.scored]] == [0]


def test_a_target_at_the_last_step_alone_is_the_only_one_scored(feed):
    training = feed(lambda: ([(1, None), (2, None), (3, label)] for label in "ab"))
    ((window, _),) = training.epoch(0)
    assert training.task.encoding.classes == ("a", "b")
    assert (window.position[window.scored].tolist(), window.targets[window.scored].tolist()) == ([2, 2], [0, 1])


def test_a_class_that_the_head_lacks_must_be_listed(feed):
    def make():
        return [[(0, label) for label in (0, 1, 0, 1, 2)]]

    with pytest.raises(SourceFailed, match=r"sequence 0: .*\[2\].*\[0, 1\].*data\.classes"):
        lanes(feed(make, fit_steps=4))
    listed = feed(make, window=5, fit_steps=4, classes=[0, 1, 2])
    assert next(listed.epoch(0)).window.targets[:, 0].tolist() == [0, 1, 0, 1, 2]


def test_a_file_finds_its_neighbours_and_is_anchored(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    (tmp_path / "neighbour_of_sim.py").write_text("LENGTH = 7")
    (tmp_path / "sim.py").write_text("from neighbour_of_sim import LENGTH\ndef make(): yield range(LENGTH)")
    anchors = Generator(train="sim.py:make").anchors()
    monkeypatch.chdir("/")
    assert len(Generator(**anchors).survey("auto").train[0]) == 7


def test_an_import_that_fails_inside_the_users_module_is_their_error(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "broken_sim.py").write_text("import not_installed")
    with pytest.raises(SourceFailed, match="not_installed"):
        Generator(train="broken_sim:make").read("auto")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"train": None}, "data.train="),
        ({"train": "sim.py"}, "data.train=sim.py"),
        ({"train": "absent.py:make"}, "data.train.*absent.py"),
        ({"valid": "absent.inner:make"}, "data.valid: .*absent.inner"),
        ({"train": "users_module:other"}, "data.train.*other"),
        ({"args": {"speed": 1}}, "data.args .* 'speed'"),
    ],
)
def test_a_wrong_name_or_argument_is_the_users_mistake(source, keys, message):
    with pytest.raises(UserError, match=message):
        source(lambda: [range(3)], **keys).read("auto")


def test_only_the_shipped_functions_need_no_trust():
    names = {"train": "seqexp.examples.springs:sequences", "valid": "seqexp.examples.ragged:write", "test": "a.py:b"}
    assert Generator(**names).foreign_code() == ["a.py:b", "seqexp.examples.ragged:write"]
