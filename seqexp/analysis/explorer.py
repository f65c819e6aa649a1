"""The explorer: one HTML file that holds its data, style and script. Their sources are in page/."""

from __future__ import annotations

import base64
import json
import re
from pathlib import Path
from typing import Any

import numpy as np

from seqexp.analysis.clustering import are_classes, pca_projection
from seqexp.analysis.findings import Findings, gradient_window
from seqexp.analysis.units import SATURATED, by_unit
from seqexp.base.plain_text import counted
from seqexp.data.dataset import Sequence
from seqexp.data.labels import plain_label
from seqexp.data.sources.labelled.sentences import Sentence
from seqexp.data.window import Batch
from seqexp.inference.activations import collect, gates_of
from seqexp.inference.trained import TrainedModel
from seqexp.nn.capture import captured_names
from seqexp.nn.readout import Unrolled
from seqexp.tasks.task import Task
from seqexp.training.checkpoint import Arrays

MAX_VALUES = 4_000_000
"""Of gates and inputs. At two bytes each, in base64, the page is about 11 MB."""
MAX_POINTS, MAX_UNITS, MAX_STEPS, MAX_FEATURES = 3_000, 128, 1_000, 16
_MAX_LABELS = 3
_WANTED_SEQUENCES = 30
"""Long sequences are cut so that about this many fit."""
_PAGE = Path(__file__).with_name("page")


def explorer_page(model: TrainedModel, findings: Findings) -> str:
    """The whole page, as HTML."""
    data = json.dumps(_data(model, findings), allow_nan=False, separators=(",", ":"))
    parts = {
        "style": (_PAGE / "explorer.css").read_text("utf-8"),
        "script": "".join((_PAGE / name).read_text("utf-8") for name in ("drawing.js", "choice.js", "explorer.js")),
        "data": data.replace("<", "\\u003c"),  # so that no text can end the element
    }
    template = (_PAGE / "explorer.html").read_text("utf-8")
    return re.sub(r"/\* (style|script|data) \*/", lambda found: parts[found[1]], template)


def _data(model: TrainedModel, findings: Findings) -> dict[str, Any]:
    config = model.saved.config
    encoding = model.encoding
    cells = model.scorer.model.cells
    units = _shown_units(findings)
    order = _round_robin(findings.clusters.assignments)
    traces, sampling = _traces(model, findings, order, units)
    others = np.random.default_rng(0).permutation(order[len(traces) :])
    on_map = np.sort(np.concatenate([order[: len(traces)], others])[:MAX_POINTS]).tolist()
    places, variances = pca_projection(findings.points[on_map])
    if len(on_map) < len(order):
        sampling.insert(0, f"The map shows {len(on_map):,} of the {len(order):,} sequences.")
    widest = max(config.model.widths)
    if widest > MAX_UNITS:
        sampling.append(f"Of each layer's {widest:,} units, the {MAX_UNITS} that vary most are shown.")
    if len(encoding.features) > MAX_FEATURES:
        sampling.append(f"The first {MAX_FEATURES} of {len(encoding.features):,} inputs are shown.")
    sequences = [
        {
            "id": findings.sequences[index].id,
            "length": int(findings.pooled.lengths[index]),
            "clusters": [int(clusters.assignments[index]) for clusters in findings.clusterings],
            "label": findings.labels[index],
            "place": place,
            "trace": traces.get(index),
        }
        for index, place in zip(on_map, places.round(5).tolist(), strict=True)
    ]
    return {
        "name": model.saved.run.record.info.run_name,
        "run": model.saved.run.id,
        "facts": [
            f"{_shape(config.model.widths)} {config.choices.get('cell', '')}",
            encoding.task.replace("_", " "),
            f"carry={config.choices.get('carry', '')}",
            f"{counted(len(order), 'sequence')} ({Path(findings.data).name})",
        ],
        "window": gradient_window(model, findings.sequences),
        "level": encoding.vocabulary.level if encoding.vocabulary else None,
        "features": encoding.features[:MAX_FEATURES],
        "targets": encoding.targets[:_MAX_LABELS],
        "gates": {layer: captured_names(cell) for layer, cell in cells.items()},
        "ranges": findings.ranges,
        "saturated": {gate: SATURATED[bounds] for gate, bounds in findings.ranges.items()},
        "clusterings": [
            {"count": clusters.count, "sizes": np.bincount(clusters.assignments).tolist(), "metrics": clusters.metrics}
            for clusters in findings.clusterings
        ],
        "keepGate": cells[findings.layer].keep_gate,
        "units": units,
        "clustered": {"pool": findings.pool, "layer": findings.layer, "gates": findings.gates, "variances": variances},
        "classes": are_classes(findings.labels, encoding),
        "notes": findings.notes,
        "sampling": sampling,
        "sequences": sequences,
    }


def _shape(widths: list[int]) -> str:
    return f"{len(widths)} × {widths[0]}" if len(set(widths)) == 1 else " + ".join(map(str, widths))


def _shown_units(findings: Findings) -> dict[str, list[dict[Any, Any]]]:
    """Each layer's rows of the heat maps: the longest memory first."""
    shown = {}
    for layer, rows in findings.units.groupby("layer"):
        rows = rows.dropna(axis="columns", how="all").nlargest(MAX_UNITS, "deviation")
        rows = rows.sort_values(["dead", "remembers" if "remembers" in rows else "deviation"], ascending=[True, False])
        shown[f"layer{layer}"] = json.loads(rows.drop(columns="layer").to_json(orient="records", double_precision=4))
    return shown


def _round_robin(assignments: np.ndarray) -> np.ndarray:
    """A random order in which the clusters take turns, so that any prefix of it holds them all."""
    rng = np.random.default_rng(0)
    turns = np.empty(len(assignments))
    for cluster in np.unique(assignments):
        turns[assignments == cluster] = rng.permutation(np.count_nonzero(assignments == cluster))
    return np.lexsort((assignments, turns))


def _traces(
    model: TrainedModel, findings: Findings, order: np.ndarray, units: dict[str, list[dict[Any, Any]]]
) -> tuple[dict[int, dict[str, Any]], list[str]]:
    """The steps of as many sequences as fit, from the start of `order`; and what was left out."""
    rows = {layer: [row["unit"] for row in shown] for layer, shown in units.items()}
    width = sum(len(rows[name.partition("/")[0]]) for name in model.scorer.model.captured_widths) + MAX_FEATURES
    tail = int(np.clip(MAX_VALUES // (width * min(len(order), _WANTED_SEQUENCES)), 100, MAX_STEPS))
    lengths = findings.pooled.lengths[order]
    fitting = np.searchsorted(np.cumsum(np.minimum(lengths, tail)) * width, MAX_VALUES, side="right")
    chosen = order[: np.clip(fitting, 1, MAX_POINTS)].tolist()

    def read(batch: Batch, unrolled: Unrolled) -> Arrays:
        gates = {}
        for name, gate_TBN in gates_of(batch, unrolled).items():
            layer = name.partition("/")[0]
            gates[name] = by_unit(gate_TBN, model.scorer.model.cells[layer].size)[..., rows[layer]]
        return gates | {"resets": batch.resets}

    sequences = [findings.sequences[index] for index in chosen]
    traces = {}
    for index, sequence, found in zip(chosen, sequences, collect(model.scorer, sequences, read, tail), strict=True):
        steps = min(int(findings.pooled.lengths[index]), tail)
        traces[index] = _trace(sequence, {name: array[-steps:] for name, array in found.items()}, model.task)
    left_out = []
    if len(chosen) < len(order):
        left_out.append(f"{len(chosen):,} of the {len(order):,} sequences can be opened, from all clusters alike.")
    if lengths[: len(chosen)].max() > tail:
        left_out.append(f"A long sequence shows its last {tail:,} steps.")
    return traces, left_out


def _trace(sequence: Sequence, found: Arrays, task: Task) -> dict[str, Any]:
    resets = found.pop("resets")
    end = task.length(sequence)
    begin = end - len(resets)
    trace = {
        "first": sequence.first + begin,
        "steps": len(resets),
        "resets": np.flatnonzero(resets).tolist(),
        "gates": {name: _quantized(gate) for name, gate in found.items()},
        "times": None if sequence.times is None else sequence.shown_times(np.arange(len(sequence))[begin:end]).tolist(),
    }
    labels = sequence.labels
    if labels is not None and len(labels) == len(sequence) > 1:
        columns = labels[begin:end].reshape(len(resets), -1).T[:_MAX_LABELS]
        trace["labels"] = [list(map(plain_label, column)) for column in columns]
    if isinstance(sequence, Sentence):
        return trace | {"tokens": sequence.tokens[begin:end]}
    if vocabulary := task.encoding.vocabulary:
        return trace | {"tokens": vocabulary.names(sequence.values[begin:end])}
    return trace | {"inputs": [_quantized(column) for column in sequence.values[begin:end, :MAX_FEATURES].T]}


def _quantized(values: np.ndarray) -> list[Any]:
    """The minimum, the maximum, and 16-bit levels between them in base64. The highest level stands for NaN."""
    values = values.astype(np.float64)
    known = np.isfinite(values)
    low, high = (values[known].min(), values[known].max()) if known.any() else (0, 0)
    levels = np.where(known, np.rint(65534 * (values - low) / (high - low or 1)), 65535).astype("<u2")
    ends = [float(low), float(high)] if known.any() else [None, None]
    return [*ends, base64.b64encode(levels.tobytes()).decode()]
