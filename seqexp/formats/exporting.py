"""Write a stored run in another format, and check what was written against the trained model."""

from __future__ import annotations

from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal

from seqexp.backend.runtime import tf
from seqexp.base.bounds import Count
from seqexp.base.messages import log
from seqexp.base.version import __version__
from seqexp.config.components import target_of
from seqexp.config.defaults import own_targets
from seqexp.data.carry import Random, Stateful
from seqexp.errors import UserError
from seqexp.formats import ascend, ascend_training, onnx_graph, saved_model, signature, vendor_weights
from seqexp.formats.output_folder import DESCRIPTION, staged
from seqexp.inference.outputs import check_outputs
from seqexp.nn.heads import Quantiles
from seqexp.nn.inputs import ColumnInputs, TokenInputs
from seqexp.runs.saved import RunRequest, Saved

_FORMATS = {"onnx": onnx_graph, "saved_model": saved_model, "ascend": ascend}
"""Each has `FILES`, `write` and `read`."""
_WRONG_ON_ASCEND = (
    "If you use the Ascend NPU, train with cell=dynamic_gru_v2. This graph would load there and give wrong numbers: "
    "its importer ignores linear_before_reset=0, which cell=gru needs."
)
_PLAIN = {
    "cell": ("gru", "lstm", "dynamic_gru_v2"),
    "block": ("plain",),
    "head": ("auto", "point", "classes", "labels", "tokens"),
}


@dataclass(frozen=True, kw_only=True)
class Export(RunRequest):
    """The keys of `export`.

    Args:
        format: The export format. See docs/export.md.
        output: The folder to write. null creates one in the output folder.
        gate_order: For `ascend`, the order of the gate weights. null keeps the run's.
        train_steps: For `ascend`, also write this many training windows and a training script.
    """

    format: Literal["onnx", "saved_model", "ascend"] = "onnx"
    output: str | None = None
    gate_order: Literal["zrh", "rzh"] | None = None
    train_steps: Count | None = None


def export_run(saved: Saved, request: Export, output: Path) -> dict[str, Any]:
    """Write and check the export. Returns what `result.json` holds."""
    cell = target_of(saved.config.values.get("cell"), "cell")
    _check_supported(saved, request, cell)
    exporter = _FORMATS[request.format]
    names = (*exporter.FILES, DESCRIPTION)
    check_outputs([output / name for name in names], saved)
    warnings = _warnings(saved, request, cell)
    summary: dict[str, Any] = {"run_id": saved.run.id, "format": request.format, "warnings": warnings}
    description = summary | {"seqexp": __version__, "cell": cell}
    with staged(output, exporter.FILES, description) as folder:
        model = saved.model
        description |= _how_to_use(saved)
        if request.format == "ascend":
            description["gate_order"] = request.gate_order or vars(model.cells["layer0"])["gate_order"]
        with tf.device("CPU"):  # a GPU's products are less exact than the check
            exporter.write(model, folder, description)
            difference = signature.check(model, exporter.read(folder))
            if request.train_steps:
                ascend_training.write(saved, folder, request.train_steps)
    for warning in warnings:
        log.warning(warning)
    files = [name for name in names if (output / name).exists()]
    return summary | {"output": str(output), "files": files, "difference": difference}


def usual_format(saved: Saved) -> str:
    """ONNX where it is installed and takes the run's model, and otherwise SavedModel. It imports no user's code."""
    installed = all(map(find_spec, ("onnx", "onnxruntime")))
    built_in = target_of(saved.config.values["task"], "task") in own_targets("task")
    return "onnx" if installed and built_in and not _unsupported_part(saved) else "saved_model"


def _check_supported(saved: Saved, request: Export, cell: str) -> None:
    for key in ("gate_order", "train_steps"):
        if getattr(request, key) and request.format != "ascend":
            raise UserError(f"{key} is for format=ascend. Leave it out for format={request.format}.")
    if request.format == "saved_model":
        return
    if saved.task.context_steps:
        raise UserError(
            f"format={request.format} has no nodes for the history that {saved.name} reads. "
            "Use format=saved_model, which takes any model, or train the plain model with task=next_step."
        )
    if request.format == "ascend" and cell != vendor_weights.CELL:
        raise UserError(
            f"format=ascend is for the operator DynamicGRUV2, and the cell of {saved.name} has other equations "
            f"({cell}). Train with cell=dynamic_gru_v2, or use format=saved_model."
        )
    if part := _unsupported_part(saved):
        cure = "format=saved_model trust=true" if saved.config.names_foreign_code() else "format=saved_model"
        raise UserError(
            f"format={request.format} has no nodes for {part}, which {saved.name} has. "
            f"Use {cure}, which takes any model."
        )
    if request.format == "onnx":
        onnx_graph.libraries()
    if request.train_steps:
        ascend_training.check_supported(saved)


def _unsupported_part(saved: Saved) -> str | None:
    """The first part that is more than an embedding, GRU or LSTM layers of one width, and a linear head."""
    config = saved.config
    if config.model.cells:
        return "model.cells"
    for group, known in _PLAIN.items():
        target = target_of(config.values[group], group)
        option = own_targets(group).get(target)
        if option not in known:
            return f"{group}={option}" if option else f"a {group} of your own ({target})"
    model = config.architecture(saved.task)
    parts = {
        "the task's own inputs": type(model.inputs) not in (TokenInputs, ColumnInputs),
        "cell.convolution": model.cells["layer0"].convolution,
        "model.pooling": model.pooling,
        "head.quantiles": isinstance(model.head, Quantiles),
        "model.final_norm": model.final_norm,
        "data.categories": saved.encoding.categories,
        "a model.hidden of unequal widths": len(set(config.model.widths)) > 1,
        "model.tied with a model.embedding of another width": "head/projection" in model.layout,
    }
    return next((name for name, found in parts.items() if found), None)


def _warnings(saved: Saved, request: Export, cell: str) -> list[str]:
    warnings = []
    if request.format == "onnx" and own_targets("cell").get(cell) == "gru":
        warnings.append(_WRONG_ON_ASCEND)
    if type(saved.config.carry) not in (Stateful, Random):
        warnings.append(
            f"The run resets its state within a sequence (carry={saved.config.choices.get('carry')}), and an export "
            "never does. To get the run's results, feed the initial state wherever the run would reset."
        )
    if not saved.config.architecture(saved.task).causal:
        warnings.append("This model reads backwards too. Give it whole sequences, with no padding, in one call.")
    return warnings


def _how_to_use(saved: Saved) -> dict[str, Any]:
    """All that a program needs beside the graph: the vocabulary or scaling, the classes, and the initial state."""
    encoding = saved.encoding.to_json()
    del encoding["dialect"]
    encoding |= encoding.pop("extra")
    return encoding | {
        "head": saved.config.values["head"],
        "carry": saved.config.choices.get("carry"),
        "window": saved.config.batching.window,
        "state": signature.state_names(saved.model),
        "initial_state": signature.initial_state(saved.model, 1).tolist(),
    }
