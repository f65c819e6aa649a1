"""Cells that differ in any way never share compiled code."""

import threading
from dataclasses import dataclass
from functools import partial

import numpy as np
import pytest

from seqexp.backend.compile_cache import cached
from seqexp.backend.runtime import tf
from seqexp.data import Sequence
from seqexp.nn.cells import LSTM, MinGRU
from tests import models


@dataclass(frozen=True)
class Scaled(MinGRU):
    table: object = None

    def step(self, projected, state, product):
        step = super().step(projected, state, product)
        return step._replace(output=step.output * float(self.table[1000]))


class Terse(list):
    def __repr__(self):
        return "a table"


class Locked(Terse):
    """It cannot be pickled."""

    def __init__(self, values):
        super().__init__(values)
        self.lock = threading.Lock()


def table(middle):
    return np.r_[np.zeros(1000), middle, np.zeros(1000)]


@pytest.mark.parametrize("scan", ["native", "xla"])
def test_cells_whose_large_arrays_differ_in_the_middle_each_compute_their_own(scan):
    def hidden(factor):
        model = models.model_of(partial(Scaled, table=table(factor)), models.numbers("a", "y"), hidden=2)
        scorer = models.scorer_of(model, scan=scan)
        batch = next(scorer.batches([Sequence("", np.ones((3, 1)), np.ones((3, 1)))]))
        return scorer.unroll(batch).hidden[0, 0].numpy()

    once = hidden(1)
    assert once.all()
    np.testing.assert_allclose(hidden(2), 2 * once, 1e-6)


def middle_of(cell):
    return float(cell.table[1000])


@pytest.mark.parametrize("kind", [np.array, tf.constant, Terse, Locked])
def test_values_that_print_alike_are_told_apart(kind):
    middles = [1, 2, 1 + 1e-12]
    assert [cached(middle_of, Scaled(2, kind(table(middle)))) for middle in middles] == middles


def test_a_notebooks_class_is_compiled_again_after_a_change_to_what_it_reads():
    class Own(MinGRU):
        table = table(1)

    assert cached(middle_of, Own(2)) == 1
    Own.table = table(2)
    assert cached(middle_of, Own(2)) == 2


def test_equal_cells_are_compiled_once():
    def build(cell):
        return object()

    assert cached(build, LSTM(3, 0.5)) is cached(build, LSTM(3, 0.5)) is not cached(build, LSTM(3, 0.6))
