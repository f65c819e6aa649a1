import pytest

from seqexp.backend import device
from seqexp.backend.runtime import tf
from seqexp.data.batching.options import Packed
from seqexp.errors import UserError
from seqexp.nn.architecture import Architecture
from seqexp.nn.cells import GRU, LSTM
from seqexp.nn.settings import ModelSettings
from seqexp.training import machine
from seqexp.training.optim import SGD
from tests import models

WORDS = models.words(*map(str, range(10_000)))


def language_model(hidden):
    return Architecture(ModelSettings(hidden=hidden), GRU, WORDS)


@pytest.mark.parametrize(
    ("flags", "wanted", "hidden", "so_far", "expected"),
    [
        ("avx2", "auto", 200, None, "float32"),
        ("avx2 avx512_bf16", "auto", 200, None, "bfloat16"),
        ("amx_bf16", "auto", 200, None, "bfloat16"),
        ("amx_bf16", "auto", 32, None, "float32"),
        ("amx_bf16", "float32", 200, None, "float32"),
        ("amx_bf16", "auto", 200, "float32", "float32"),
        ("amx_bf16", "auto", 32, "bfloat16", "bfloat16"),
        ("avx2", "auto", 200, "bfloat16", "float32"),
        ("avx2", "bfloat16", 200, None, "bfloat16"),
    ],
)
def test_auto_is_the_fastest_precision_and_a_resumed_run_keeps_its_own(
    monkeypatch, flags, wanted, hidden, so_far, expected
):
    monkeypatch.setattr("seqexp.base.machine._cpu_field", lambda name: flags)
    with tf.device("CPU"):
        assert machine.choose_precision(wanted, language_model(hidden), so_far) == expected


@pytest.mark.parametrize(("flags", "own", "expected"), [("amx_bf16", False, "float32"), ("avx2", True, "bfloat16")])
def test_the_cpus_instructions_say_nothing_of_a_gpu(monkeypatch, flags, own, expected):
    warnings = []
    monkeypatch.setattr("seqexp.base.machine._cpu_field", lambda name: flags)
    monkeypatch.setattr(device, "current", lambda: device.Device("T4", own, is_gpu=True))
    monkeypatch.setattr(machine.log, "warning", warnings.append)
    assert machine.choose_precision("auto", language_model(200)) == expected
    assert machine.choose_scan("auto", language_model(200), so_far="native") == "xla"
    machine.choose_precision("bfloat16", language_model(200))
    assert ["T4" in text for text in warnings] == [True] * (not own)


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


def test_auto_takes_the_native_scan_for_a_wide_cell_too_unless_its_run_began_under_xla():
    wide = Architecture(ModelSettings(hidden=650), LSTM, WORDS)
    assert [machine.choose_scan("auto", wide), machine.choose_scan("auto", wide, "xla")] == ["native", "xla"]
