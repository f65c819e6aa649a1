"""The doctor, on a second logical device and on faulty arithmetic."""

import json
import subprocess
import sys

from seqexp.backend.runtime import tf

ON_A_SECOND_DEVICE = """
import tensorflow as tf
from seqexp import doctor

(cpu,) = tf.config.list_physical_devices("CPU")
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
doctor.TIMED_WORDS = doctor.TIMED_HIDDEN = 16
with tf.device("CPU:1"):
    assert all(one.device.endswith("CPU:1") for one in doctor._language_model(2, 2).weights.values())
    doctor.main(["cells=[min_gru]", "seconds=0.1", "hydra.run.dir=."])
"""


def test_the_doctor_finds_all_well_on_a_second_logical_device(tmp_path):
    done = subprocess.run([sys.executable, "-c", ON_A_SECOND_DEVICE], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    result = json.loads((tmp_path / "result.json").read_text())
    assert len(result["failures"]) >= 4 and not any(result["failures"].values())
    assert result["words_per_second"]["float32"] > 0


def test_the_doctor_finds_products_that_round_as_tf32_does_and_a_wrong_gradient(workspace, monkeypatch):
    from seqexp import doctor
    from seqexp.training import updates

    def as_tf32(left, right):
        return tf.matmul(*(tf.cast(tf.cast(factor, tf.float16), tf.float32) for factor in (left, right)))  # 10 bits too

    class Rounding:
        def __getattr__(self, name):
            return as_tf32 if name == "matmul" else getattr(tf, name)

    descend = updates._descend
    monkeypatch.setattr(doctor, "tf", Rounding())
    monkeypatch.setattr(updates, "_descend", lambda weight, gradient, lr: descend(weight, gradient, 1.1 * lr))
    outcome = workspace.command("doctor", "cells=[]", status=1)
    failures = outcome.result["failures"]
    assert "2.9e-04" in failures["float32 products equal NumPy's"]
    assert "1.0e-01" in failures["a step in float32 has the CPU's plain gradient"]
    assert failures["training repeats bit for bit"] is None
