import pytest

from seqexp.data.encoding import Encoding
from seqexp.data.vocabulary import Vocabulary
from seqexp.nn.settings import ModelSettings
from seqexp.training import machine

WORDS = Encoding(task="next_token", vocabulary=Vocabulary(tuple(map(str, range(10_000))), "word"))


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
    assert machine.choose_precision(wanted, ModelSettings(hidden=hidden), WORDS, so_far) == expected


def test_the_cpus_instructions_say_nothing_of_a_gpu(monkeypatch):
    monkeypatch.setattr("seqexp.base.machine._cpu_field", lambda name: "amx_bf16")
    monkeypatch.setattr(machine, "_has_gpu", lambda: True)
    assert machine.choose_precision("auto", ModelSettings(hidden=200), WORDS) == "float32"
