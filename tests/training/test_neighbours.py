"""The pipes between the workers of one machine. Threads stand for the workers, which tests/lab starts as processes."""

import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from seqexp.training.neighbours import GoneError, Pipes

pytestmark = pytest.mark.skipif(not hasattr(os, "memfd_create"), reason="only Linux has them")


OPEN = []


@pytest.fixture(autouse=True)
def closed():
    yield
    while OPEN:
        OPEN.pop().close()


def joined(count, heard=lambda index, given: given):
    barrier, given = threading.Barrier(count, timeout=60), [None] * count

    def join(index):
        def exchanged(own):
            barrier.wait()
            given[index] = own
            barrier.wait()
            return heard(index, list(given))

        return Pipes.of(exchanged, index, count)

    pipes = each(join, range(count))
    OPEN.extend(filter(None, pipes))
    return pipes


def each(function, indices):
    with ThreadPoolExecutor(len(indices)) as pool:
        return list(pool.map(function, indices))


def test_every_worker_hears_all_in_order_although_no_message_fits_in_a_pipe():
    pipes, said = joined(3), [bytes([index]) * 3_000_000 for index in range(3)]
    for _ in range(2):
        assert each(lambda index: pipes[index].exchanged(said[index]), range(3)) == [said] * 3


@pytest.mark.parametrize("lost", range(3))
def test_all_who_are_left_name_the_worker_that_is_gone(lost):
    pipes = joined(3)
    pipes[lost].close()

    def missed(index):
        with pytest.raises(GoneError) as error:
            pipes[index].exchanged("still here")
        return error.value.args

    assert each(missed, {0, 1, 2} - {lost}) == [(lost,)] * 2


@pytest.fixture
def process():
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as started:
        yield started
        started.kill()


def with_worker_0_as(process, count):
    """Its pipes stay open whatever becomes of the process, as they do when it has forked."""
    return joined(count, lambda _, given: [process.pid, *given[1:]] if given[0] == os.getpid() else given)


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP])
@pytest.mark.parametrize("wait", [lambda pipes: pipes.exchanged(None), lambda pipes: pipes._said(bytes(3_000_000))])
def test_nobody_waits_on_the_open_pipe_of_a_worker_that_is_dead_or_stopped(process, fate, wait, monkeypatch):
    monkeypatch.setattr("seqexp.training.neighbours.STOPPED_SECONDS", 1 if fate == signal.SIGSTOP else 99)
    pipes = with_worker_0_as(process, 2)
    process.send_signal(fate)
    with pytest.raises(GoneError, match=r"^0$"):
        wait(pipes[1])


def test_a_slow_worker_is_waited_for(monkeypatch):
    monkeypatch.setattr("seqexp.training.neighbours.STOPPED_SECONDS", 1)
    pipes = joined(2)
    (late := threading.Timer(1.3, pipes[0].exchanged, ["late"])).start()
    assert pipes[1].exchanged("early") == ["late", "early"]
    late.join()


def test_a_worker_that_gives_up_on_a_dead_one_is_not_blamed(process):
    pipes = with_worker_0_as(process, 3)
    pipes[0]._said("its last word")
    process.kill()
    process.wait()
    pipes[2].close()
    with pytest.raises(GoneError, match=r"^0$"):
        pipes[1].exchanged(None)


def test_nobody_takes_pipes_if_one_finds_another_process_under_an_offered_path():
    def heard(index, given):
        if index == 1 and isinstance(given[0], tuple):
            folder, mark, _, handles = given[0]
            given[0] = folder, mark, "the token of another machine", handles
        return given

    assert joined(3, heard) == [None] * 3
