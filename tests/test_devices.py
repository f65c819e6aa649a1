"""What differs on a GPU, as far as a CPU can show it by posing as one."""

from types import SimpleNamespace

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

DESCRIPTION = "device: 0, name: NVIDIA A100-SXM4-40GB, pci bus id: 0000:07:00.0, compute capability: 8.0"
A100, CPU = device.described_gpu(DESCRIPTION, 40 * 10**9), device.Device("CPU", False)
COMPILED = {}


@pytest.fixture
def on(monkeypatch):
    """Pose as a device. Each has compiled scans of its own, as in a process of its own."""

    def pose(found):
        monkeypatch.setattr(device, "current", lambda: found)
        monkeypatch.setattr("seqexp.backend.compile_cache._CACHE", COMPILED.setdefault(found, {}))

    return pose


def test_a_gpu_is_known_by_tensorflows_description():
    assert (A100.name, A100.has_bfloat16, A100.is_gpu) == ("NVIDIA A100-SXM4-40GB", True, True)
    assert not device.described_gpu("device: 0, name: Tesla T4, compute capability: 7.5", 1).has_bfloat16


@pytest.mark.parametrize(("name", "capability"), [("H100", "9.0a"), ("B200", "10.0a"), ("GeForce RTX 5090", "12.0a")])
def test_a_compute_capability_may_end_in_a_letter(name, capability):
    description = f"device: 0, name: NVIDIA {name}, pci bus id: 0000:18:00.0, compute capability: {capability}"
    assert device.described_gpu(description, 1) == device.Device(f"NVIDIA {name}", True, True, 1)


def test_a_worker_that_has_hidden_the_first_gpu_finds_the_second(monkeypatch):
    from tensorflow.python.client import device_lib
    from tensorflow.python.eager import context

    def list_local_devices(session_config=None):
        """TensorFlow numbers the GPUs that the config shows, or else all. GPU:0 cannot become another one."""
        shown = session_config and session_config.gpu_options.visible_device_list
        if shown != "1":
            raise tf.errors.AlreadyExistsError(None, None, "GPU:0 is being mapped to multiple devices")
        description = "device: 1, name: Second, pci bus id: 0000:2a:00.0, compute capability: 8.0"
        fields = {"device_type": "GPU", "physical_device_desc": description, "memory_limit": 7}
        return [SimpleNamespace(name="/device:GPU:0", **fields)]

    gpus = [context.PhysicalDevice(f"/physical_device:GPU:{index}", "GPU") for index in (0, 1)]
    fresh = context.Context()
    fresh._pluggable_devices = []
    fresh._physical_devices, fresh._visible_device_list, fresh._memory_growth_map = gpus, gpus, dict.fromkeys(gpus)
    with monkeypatch.context() as patch:
        patch.setattr(context, "_context", fresh)
        patch.setattr(device_lib, "list_local_devices", list_local_devices)
        tf.config.set_visible_devices(gpus[1], "GPU")
        assert device._gpu.__wrapped__(0) == device.Device("Second", True, True, 7)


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
    with pytest.raises(UserError, match=r"batching.window=100 .* and the GPU \(Small\) has"):
        check_memory(*given, device.Device("Small", False, True, 30 * 10**6))


def test_a_run_records_its_device_and_is_not_exact_after_a_resume_on_another(workspace, on):
    workspace.write("text.txt", TEXT)
    on(A100)
    run_id = workspace.train(*TINY, "trainer.max_steps=2").run_id
    assert workspace.client.get_run(run_id).data.tags["device"] == A100.name
    on(CPU)
    resumed = workspace.command("train", "resume=last", "trainer.max_steps=3")
    assert f"its device was {A100.name} and is now CPU" in resumed.err
    assert workspace.client.get_run(run_id).data.tags["exact"] == "false"
