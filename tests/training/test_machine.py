from functools import partial

import pytest

from seqexp.backend import device
from seqexp.data.batching.options import Packed
from seqexp.errors import UserError
from seqexp.nn.architecture import Architecture
from seqexp.nn.cells import GRU, LSTM, Attention
from seqexp.nn.settings import ModelSettings
from seqexp.training import machine
from seqexp.training.optim import SGD
from tests import models

WORDS = models.words(*map(str, range(10_000)))


def test_the_memory_estimate_counts_the_cells_own_weights(monkeypatch):
    monkeypatch.setattr(machine, "memory_limit", lambda: 16 * 3.5 * 1000**2)
    gru, lstm = (Architecture(ModelSettings(hidden=1000), cell, models.numbers("x", "y")) for cell in (GRU, LSTM))
    machine.check_memory(gru, Packed(size=1, window=1), SGD(lr=1))
    with pytest.raises(UserError, match=r"model.hidden=1000"):
        machine.check_memory(lstm, Packed(size=1, window=1), SGD(lr=1))


def test_a_forecast_of_many_columns_far_ahead_is_refused_below_the_memory_that_it_was_seen_to_take(monkeypatch):
    columns = [f"c{number}" for number in range(800)]
    model = Architecture(ModelSettings(), GRU, models.numbers(columns, columns, horizon=96))
    monkeypatch.setattr(machine, "memory_limit", lambda: 5.9e9)
    with pytest.raises(UserError, match=r"800 .*task.horizon=96.*task=forecast"):
        machine.check_memory(model, Packed(), SGD(lr=1))
    monkeypatch.setattr(machine, "memory_limit", lambda: 8e9)
    machine.check_memory(model, Packed(), SGD(lr=1))


def test_an_attention_cache_that_cannot_fit_is_refused():
    model = Architecture(ModelSettings(hidden=256), partial(Attention, span=10**8), WORDS)
    with pytest.raises(UserError, match="span"):
        machine.check_memory(model, Packed(size=32, window=8), SGD(lr=1))


def test_auto_takes_the_native_scan_for_a_wide_cell_too():
    wide = Architecture(ModelSettings(hidden=650), LSTM, WORDS)
    assert machine.choose_scan("auto", wide) == "native"


def test_auto_takes_the_xla_scan_on_a_gpu(monkeypatch):
    monkeypatch.setattr(device, "current", lambda: device.Device("T4", False, is_gpu=True))
    assert machine.choose_scan("auto", Architecture(ModelSettings(), GRU, WORDS)) == "xla"
