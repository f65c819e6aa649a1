"""Which scan a run takes."""

import sys

import pytest

from seqexp.config.identity import has_effect
from tests.resume.runs import TINY, essence

OWN = """
import tensorflow as tf
from seqexp.nn.cells import MinGRU

class Waving(MinGRU):
    def step(self, projected, state, product):
        return super().step(tf.sin(projected), state, product)
"""


def tags(here, outcome):
    return here.client.get_run(outcome.run_id).data.tags


def test_auto_is_native_on_a_cpu_and_differs_from_xla_only_by_rounding(here, stopped):
    by_xla = here.train(*TINY, "trainer.max_steps=25", "trainer.scan=xla")
    assert (tags(here, stopped)["scan"], tags(here, by_xla)["scan"]) == ("native", "xla")
    assert stopped.metrics["valid/loss"] == pytest.approx(by_xla.metrics["valid/loss"], 1e-4)
    assert essence(here, stopped)["last"] != essence(here, by_xla)["last"]
    assert not has_effect("trainer.scan")

    resumed = here.command("train", f"resume={by_xla.run_id}", "trainer.max_steps=26", "trainer.scan=auto")
    assert (tags(here, resumed)["scan"], tags(here, resumed)["exact"]) == ("native", "false")


def test_without_llvmlite_a_run_takes_xla_and_says_why(here, monkeypatch):
    monkeypatch.delitem(sys.modules, "seqexp.nn.scan.native.operation", raising=False)
    for name in ("llvmlite", "llvmlite.binding"):
        monkeypatch.setitem(sys.modules, name, None)
    outcome = here.train(*TINY, "trainer.max_steps=2")
    assert tags(here, outcome)["scan"] == "xla" and "llvmlite" in outcome.out


def test_a_step_that_cannot_be_compiled_takes_xla_and_says_why(here):
    here.write("mine/waving.py", OWN)
    here.write("mine/cell/waving.yaml", "_target_: waving.Waving\n")
    keys = *TINY, "trainer.max_steps=2", "tracking.figures=false", "cell=waving", "trainer.scan=native"
    outcome = here.command("train", "--config-dir", "mine", *keys)
    assert tags(here, outcome)["scan"] == "xla"
    assert "Waving" in outcome.err and "Sin" in outcome.err
