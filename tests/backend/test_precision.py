import pytest

from seqexp.backend import device, precision
from seqexp.backend.runtime import tf


@pytest.mark.parametrize(
    ("flags", "wanted", "hidden", "previous", "expected"),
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
    monkeypatch, flags, wanted, hidden, previous, expected
):
    monkeypatch.setattr("seqexp.base.machine._cpu_field", lambda name: flags)
    with tf.device("CPU"):
        assert precision.choose_precision(wanted, hidden * 10_000, previous) == expected


@pytest.mark.parametrize(("flags", "own", "expected"), [("amx_bf16", False, "float32"), ("avx2", True, "bfloat16")])
def test_the_cpus_instructions_say_nothing_of_a_gpu(monkeypatch, flags, own, expected):
    warnings = []
    monkeypatch.setattr("seqexp.base.machine._cpu_field", lambda name: flags)
    monkeypatch.setattr(device, "current", lambda: device.Device("T4", own, is_gpu=True))
    monkeypatch.setattr(precision.log, "warning", warnings.append)
    assert precision.choose_precision("auto", 200 * 10_000) == expected
    precision.choose_precision("bfloat16", 200 * 10_000)
    assert ["T4" in text for text in warnings] == [True] * (not own)
