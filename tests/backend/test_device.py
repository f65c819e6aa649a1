"""What differs on a GPU, as far as a CPU can show it by posing as one."""

import numpy as np
import pytest

from seqexp.backend import device
from seqexp.backend.runtime import tf
from seqexp.data.batching.options import Packed
from seqexp.doctor import _batch, _language_model
from seqexp.errors import UserError
from seqexp.nn.cells import GRU
from seqexp.nn.scan.xla import _touch_sigmoids
from seqexp.testing import check_cell
from seqexp.training.machine import check_memory
from seqexp.training.optim import SGD
from seqexp.training.step import TrainStep
from tests.resume.runs import TEXT, TINY

A100 = device.Device("NVIDIA A100", True, True, 40 * 10**9)
CPU = device.Device("CPU", False)
COMPILED = {}


@pytest.fixture
def on(monkeypatch):
    """Pose as a device. Each has compiled scans of its own, as in a process of its own."""

    def pose(found):
        monkeypatch.setattr(device, "current", lambda: found)
        monkeypatch.setattr("seqexp.backend.compile_cache._CACHE", COMPILED.setdefault(found, {}))

    return pose


def test_a_logical_gpu_has_the_name_and_the_capability_of_the_visible_one_that_holds_it(monkeypatch):
    details = {
        "split": {"device_name": "Tesla T4", "compute_capability": (7, 5)},
        "whole": {"device_name": "NVIDIA H100", "compute_capability": (9, 0)},
        "unknown": {},
    }
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: list(details))
    monkeypatch.setattr(tf.config, "get_logical_device_configuration", {"split": ["half", "half"]}.get)
    monkeypatch.setattr(tf.config.experimental, "get_device_details", details.get)
    monkeypatch.setattr(device, "_memory", {f"GPU:{index}": index + 1 for index in range(4)}.get)
    assert [device._gpu.__wrapped__(index) for index in range(4)] == [
        device.Device("Tesla T4", False, True, 1),
        device.Device("Tesla T4", False, True, 2),
        device.Device("NVIDIA H100", True, True, 3),
        device.Device("GPU", False, True, 4),
    ]


def test_a_devices_memory_is_the_limit_that_tensorflow_gives_it():
    device.current()
    assert device._memory("CPU:0") == 256 * 2**20  # which it states for every CPU


def test_local_workers_take_a_gpu_each_and_sum_through_nccl(monkeypatch):
    from seqexp.training.distributed import local_strategy

    gpus = [tf.config.LogicalDevice(f"/device:GPU:{index}", "GPU") for index in range(3)]
    monkeypatch.setattr(tf.config, "list_logical_devices", lambda kind: gpus)
    monkeypatch.setattr(tf.distribute, "MirroredStrategy", lambda *given: given)
    devices, all_reduce = local_strategy(2)
    assert devices == ["/device:GPU:0", "/device:GPU:1"] and isinstance(all_reduce, tf.distribute.NcclAllReduce)
    with pytest.raises(UserError, match=r"trainer.workers=4"):
        local_strategy(4)


@pytest.mark.parametrize("settings", [{}, {"tied": True}, {"sampled_words": 20}], ids=str)
def test_a_gpus_step_has_no_scatter_and_gives_the_cpus_weights(on, settings):
    weights, scatters = [], []
    for found in (CPU, A100):
        on(found)
        step = TrainStep(model := _language_model(50, 16, **settings), SGD(lr=1))
        step(_batch(50, 6, 4), model.initial_state(4), 0, 1.0)
        weights.append(model.get_weights())
        (trace,) = step._graphs["_learn"].traces.values()
        scatters.append({op.type for op in trace.function.graph.get_operations() if "Scatter" in op.type})
    assert scatters[0] and not scatters[1]
    for name, expected in weights[0].items():
        np.testing.assert_allclose(weights[1][name], expected, atol=1e-6, err_msg=name)


def test_the_workaround_for_a_cpus_sigmoids_is_left_out_on_a_gpu(on):
    def touched():
        return tf.function(lambda x: (tf.sigmoid(x), _touch_sigmoids())[1], autograph=False)(tf.zeros(2))

    assert [on(found) or float(touched()) for found in (CPU, A100)] == [0.5, 0]


def test_tf32_is_off_for_every_model_and_within_check_cell():
    setting, seen = tf.config.experimental, set()

    class Watching(GRU):
        def step(self, *given):
            seen.add(setting.tensor_float_32_execution_enabled())
            raise NotImplementedError

    setting.enable_tensor_float_32_execution(True)
    with pytest.raises(NotImplementedError):
        check_cell(Watching)
    assert seen == {False} and setting.tensor_float_32_execution_enabled()
    _language_model(2, 2)
    assert not setting.tensor_float_32_execution_enabled()


def test_a_window_that_fits_the_machine_but_not_its_gpu_is_refused():
    given = _language_model(1000, 8).architecture, Packed(size=100, window=100), SGD(lr=1)  # 40 MB of logits
    check_memory(*given, A100)
    with pytest.raises(UserError, match=r"batching.window=100 .*Small"):
        check_memory(*given, device.Device("Small", False, True, 30 * 10**6))


def test_a_run_records_its_device_and_is_not_exact_after_a_resume_on_another(workspace, on):
    workspace.write("text.txt", TEXT)
    on(A100)
    run_id = workspace.train(*TINY, "trainer.max_steps=2").run_id
    assert workspace.client.get_run(run_id).data.tags["device"] == A100.name
    on(CPU)
    resumed = workspace.command("train", "resume=last", "trainer.max_steps=3")
    assert A100.name in resumed.err
    assert workspace.client.get_run(run_id).data.tags["exact"] == "false"
