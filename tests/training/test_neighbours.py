"""The pipes between the workers of one machine. Threads stand for the workers, which tests/lab starts as processes."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from seqexp.training.neighbours import GoneError, Pipes

pytestmark = pytest.mark.skipif(not hasattr(os, "memfd_create"), reason="only Linux has them")


def joined(count, heard=lambda index, given: given):
    barrier, given = threading.Barrier(count, timeout=60), [None] * count

    def join(index):
        def exchanged(own):
            barrier.wait()
            given[index] = own
            barrier.wait()
            return heard(index, list(given))

        return Pipes.of(exchanged, index, count)

    return each(join, range(count))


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


def test_nobody_takes_pipes_if_one_finds_another_process_under_an_offered_path():
    def heard(index, given):
        if index == 1 and isinstance(given[0], tuple):
            folder, mark, _, handles = given[0]
            given[0] = folder, mark, "the token of another machine", handles
        return given

    assert joined(3, heard) == [None] * 3
