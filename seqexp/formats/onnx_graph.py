"""`format=onnx`: the whole model as one graph, with ONNX's own GRU or LSTM node for each layer."""

from __future__ import annotations

import json
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from seqexp.base.version import __version__
from seqexp.errors import UserError
from seqexp.formats.signature import Exported, sample, state_names
from seqexp.formats.vendor_weights import Arrays, reorder
from seqexp.nn.cell import Cell
from seqexp.nn.cells import GRU, LSTM, DynamicGRUV2Cell
from seqexp.nn.model import Model
from seqexp.nn.passes import Pass, Steps

FILES = ("model.onnx",)
_OPSET, _IR_VERSION = 13, 7  # old ones, so that old runtimes and converters take the file
_LARGEST = 2**31 - 2**26
"""Protobuf's limit, less some room for the graph and the vocabulary."""


def libraries() -> tuple[Any, Any]:
    """onnx and onnxruntime."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # or onnxruntime reports to its maker
    try:
        import onnx
        import onnxruntime
    except ImportError as error:
        raise UserError(
            f"format=onnx needs the onnx extra ({error}). Install it with pip install onnx onnxruntime (in "
            "seqexp's checkout, pip install '.[onnx]'), or use format=saved_model."
        ) from None
    return onnx, onnxruntime


def write(model: Model, folder: Path, description: dict[str, Any]) -> None:
    """Write model.onnx, with the `description` among its metadata."""
    onnx, _ = libraries()
    if 4 * model.architecture.parameters > _LARGEST:
        raise UserError(
            f"{model.architecture.parameters:,} parameters do not fit in ONNX's 2 GB. Use format=saved_model."
        )
    helper = onnx.helper
    nodes, constants = _nodes(model, helper.make_node)
    given = sample(model, 1, 1)
    state = (onnx.TensorProto.FLOAT, [len(given.state), "batch", given.state.shape[2]])
    inputs = (helper.np_dtype_to_tensor_dtype(given.inputs.dtype), ["steps", "batch", *given.inputs.shape[2:]])
    outputs = (onnx.TensorProto.FLOAT, ["steps", "batch", model.head.width])
    graph = helper.make_graph(
        nodes,
        "seqexp",
        [helper.make_tensor_value_info("inputs", *inputs), helper.make_tensor_value_info("state", *state)],
        [helper.make_tensor_value_info("outputs", *outputs), helper.make_tensor_value_info("next_state", *state)],
        [onnx.numpy_helper.from_array(value, name) for name, value in constants.items()],
    )
    proto = helper.make_model(
        graph,
        opset_imports=[helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
        producer_name="seqexp",
        producer_version=__version__,
        doc_string=" ".join(description["warnings"]),
    )
    helper.set_model_props(proto, {"seqexp": json.dumps(description)})
    onnx.checker.check_model(proto, full_check=True)
    (folder / FILES[0]).write_bytes(proto.SerializeToString())


def read(folder: Path) -> Exported:
    """Load it in onnxruntime, for the check."""
    _, onnxruntime = libraries()
    session = onnxruntime.InferenceSession((folder / FILES[0]).read_bytes(), providers=["CPUExecutionProvider"])
    return lambda inputs, state: session.run(["outputs", "next_state"], {"inputs": inputs, "state": state})


@dataclass(kw_only=True)
class _GraphPass(Pass):
    """Each operation adds its nodes to a graph, and a tensor is the name of a node's output."""

    node: Any
    nodes: list[Any]
    constants: Arrays = field(default_factory=dict)

    def masked(self, inputs: str) -> str:
        return inputs

    def lookup(self, name: str, ids_TB: str) -> str:
        self.constants[name] = self.weights[name].numpy()
        self.nodes.append(self.node("Gather", [name, ids_TB], ["embedded"], "embed"))
        return "embedded"

    def scan(self, name: str, inputs_TBF: str) -> str:
        cell, weights, _ = self.recurrences[name]
        kind, attributes, arrays = _as_node(cell, {key: weight.numpy() for key, weight in weights.items()})
        biases = np.concatenate([arrays["bias_input"], arrays["bias_hidden"]])
        given = {f"{name}/W": arrays["weight_input"].T, f"{name}/R": arrays["weight_hidden"].T, f"{name}/B": biases}
        self.constants |= {key: value[None] for key, value in given.items()}
        state = [f"{name}/{part}" for part in cell.state_names]
        results = [f"{name}/Y", *(f"next/{part}" for part in state)]
        self.nodes += [
            self.node(kind, [inputs_TBF, *given, "", *state], results, name, hidden_size=cell.size, **attributes),
            self.node("Squeeze", [results[0], "direction_axis"], [f"{name}/outputs"], f"{name}/squeeze"),
        ]
        return f"{name}/outputs"


def _nodes(model: Model, node: Any) -> tuple[list[Any], Arrays]:
    weights, parts = model.get_weights(), state_names(model)
    # Each part comes out as [1,B,H], which is how a node of one direction takes it.
    nodes = [node("Split", ["state"], parts, "split_state", axis=0)]
    run = model.begin(_GraphPass, Steps("inputs", None, None), {}, node=node, nodes=nodes)
    hidden = model.unroll(run).hidden
    constants = run.constants | {"direction_axis": np.array([1], np.int64), "head/bias": weights["head/bias"]}
    if "head/weight" in weights:
        constants["head/matrix"] = weights["head/weight"].T
    else:
        nodes.append(node("Transpose", ["embedding"], ["head/matrix"], "tie"))
    return [
        *nodes,
        node("MatMul", [hidden, "head/matrix"], ["head/product"], "head/multiply"),
        node("Add", ["head/product", "head/bias"], ["outputs"], "head/add"),
        node("Concat", [f"next/{part}" for part in parts], ["next_state"], "join_state", axis=0),
    ], constants


def _as_node(cell: Cell, weights: Arrays) -> tuple[str, dict[str, int], Arrays]:
    """A built-in cell's node, its attributes, and two matrices and two biases with their blocks in ONNX's order."""
    if isinstance(cell, DynamicGRUV2Cell):
        return "GRU", {"linear_before_reset": 1}, reorder(weights, cell.gate_order, "zrh")
    bias = np.zeros_like(weights["bias_input"])
    if isinstance(cell, LSTM):
        bias[cell.size : 2 * cell.size] = cell.forget_bias
        return "LSTM", {}, reorder(weights | {"bias_hidden": bias}, "ifco", "iofc")
    assert isinstance(cell, GRU)
    joined = {"weight_hidden": np.hstack([weights.pop("gates"), weights.pop("candidate")]), "bias_hidden": bias}
    return "GRU", {"linear_before_reset": 0}, reorder(weights | joined, "rzh", "zrh")
