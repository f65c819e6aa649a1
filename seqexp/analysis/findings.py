"""Look inside a run: choose the sequences, pool their gates, cluster them, and say what that shows."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from pandas import DataFrame

from seqexp.analysis import clustering
from seqexp.analysis.truncation import Truncation, measure_truncation
from seqexp.analysis.units import Units, unit_metrics, unit_notes
from seqexp.base.bounds import Count, Whole
from seqexp.base.overwriting import Place
from seqexp.data.dataset import Sequence
from seqexp.data.labels import Label
from seqexp.data.limits import check_fits
from seqexp.data.sources.table.sheet import natural
from seqexp.errors import UserError
from seqexp.inference.activations import Pooled, unlabelled, watch
from seqexp.inference.trained import TrainedModel
from seqexp.nn.architecture import Architecture
from seqexp.nn.cell import Cell
from seqexp.runs.saved import RunRequest
from seqexp.training.metrics import Metrics

HIGHER_IS_BETTER = ("clusters/ari", "clusters/baseline_ari", "clusters/silhouette")
MAX_BYTES = 1 << 29
"""Of activations.npz, unless `sample` says otherwise."""
_COPIES = 4
"""Of those bytes, at the peak: the sums in float64, the points, and k-means' own."""


@dataclass(frozen=True, kw_only=True)
class Analysis(RunRequest):
    """The keys of `analyze`.

    Args:
        input: New data in place of a split, in a file such as `predict` takes.
        split: null is the first of `test`, `valid` and `train` that the run has. It is read again, so a run on your own
            generator needs `trust=true`.
        sample: Of more sequences than this, so many are drawn, and a note says so. null is as many as 512 MB of
            `activations.npz` hold.
        clusters: How many. `auto` takes the best silhouette from 2 to 16.
        pool: Cluster by the gates at each sequence's last step, or by their mean. null is `last` for a run that is
            scored there, and else `mean`.
        gates: One name or a list, which may hold parts of the cell's state too. null is the cell's gates.
        layer: Counted from 0. null is the last. A bidirectional block's second cell is `0_backward`.
        seed: Of the sample, of k-means, and of the targets at which reach and context are measured.
        lags: How many steps back reach and context are measured. null is four windows, and at least 128.
    """

    input: str | None = None
    split: Literal["train", "valid", "test", "all"] | None = None
    sample: Count | None = None
    clusters: Literal["auto"] | Count = "auto"
    pool: Literal["last", "mean"] | None = None
    gates: list[str] | str | None = None
    layer: int | str | None = None
    seed: Whole = 0
    lags: Count | None = None


@dataclass(frozen=True)
class Findings:
    """What an analysis found."""

    data: str
    """The split or the file."""
    sequences: list[Sequence]
    labels: list[Label | None]
    pooled: Pooled
    pool: str
    layer: str
    gates: list[str]
    points: np.ndarray
    """[N,D]: what was clustered."""
    assignments: np.ndarray
    units: DataFrame
    ranges: dict[str, tuple[int, int]]
    metrics: Metrics
    notes: list[str]
    truncation: Truncation | None = None
    input: Place | None = None
    """Where the sequences were read, unless they are the run's or were in memory."""


def analyse(model: TrainedModel, request: Analysis, given: Any = None) -> Findings:
    """Pool and cluster the gates. `given` is data in memory, in place of `request.input`."""
    config = model.saved.config
    scorer = model.scorer
    layer = _layer(request.layer, config.architecture(model.task))
    if request.lags and request.lags < config.batching.window:
        raise UserError(f"lags={request.lags} ends within batching.window={config.batching.window}. Raise it.")
    data, sequences, uncut = _sequences(model, request, given)
    sequences, notes = _sampled(sequences, Pooled.bytes_a_sequence(scorer.model), request)
    count = None if request.clusters == "auto" else request.clusters
    if count and count > len(sequences):
        raise UserError(f"clusters={count} is more than the {len(sequences):,} sequences of {data}. Ask for fewer.")
    pool = request.pool or ("last" if model.encoding.last_only else "mean")
    gates = _gates(request.gates, scorer.model.cells[layer])

    pooled = Pooled(scorer, sequences)
    units = Units(scorer.model)
    for activations in watch(scorer, unlabelled(sequences)):
        pooled.add(activations)
        units.add(activations)
    points = np.hstack([pooled.arrays[f"{pool}/{layer}/{gate}"] for gate in gates])
    finite = np.isfinite(points).all(axis=1)
    if not finite.all():
        raise UserError(f"The gates of sequence {pooled.ids[finite.argmin()]} overflow. Look for huge values in it.")

    clusters = clustering.cluster(points, count, request.seed)
    labels = clustering.sequence_labels(sequences, model.encoding)
    metrics: Metrics = {"clusters/count": clusters.count}
    if clusters.silhouette is not None:
        metrics["clusters/silhouette"] = clusters.silhouette
    notes += _cluster_notes(model, clusters, count, sequences)
    if clustering.are_classes(labels, model.encoding) and clusters.count > 1:
        summaries = clustering.raw_summaries(sequences, model.encoding.input_scale)
        baseline = clustering.cluster(summaries, clusters.count, request.seed)
        metrics["clusters/ari"] = clustering.adjusted_rand_index(labels, clusters.assignments)
        metrics["clusters/baseline_ari"] = clustering.adjusted_rand_index(labels, baseline.assignments)
        if len({*labels} - {None}) == 1:
            notes.append("Every sequence has the same last label, so clusters/ari says nothing.")
        elif model.encoding.classes:
            notes.append("The labels also trained the model, so clusters that match them were taught, not discovered.")

    table = units.table()
    window = gradient_window(model, sequences)
    metrics |= unit_metrics(table, window)
    notes += unit_notes(table, window, max(sequence.first + model.task.length(sequence) for sequence in sequences))
    scored = min(uncut, sequences, key=len)  # a sample of many series, but a text whole
    truncation, verdict = measure_truncation(model, scored, request.lags, request.seed)
    if truncation:
        metrics |= truncation.metrics
    clustered = data, sequences, labels, pooled, pool, layer, gates, points, clusters.assignments
    place = given if isinstance(given, str | os.PathLike) else request.input
    return Findings(*clustered, table, units.ranges, metrics, [*notes, verdict], truncation, place)


def _cluster_notes(
    model: TrainedModel, clusters: clustering.Clustering, asked: int | None, sequences: list[Sequence]
) -> list[str]:
    """The reasons to doubt the clusters."""
    notes = []
    if asked is None and len(sequences) < 3:
        notes.append("Finding clusters takes three sequences or more, so all are in one.")
    elif clusters.count < (asked or 2):
        notes.append(f"The gates have only {clusters.count} different values, and so there are no more clusters.")
    silhouette = clusters.silhouette
    if silhouette is not None and silhouette <= clustering.WEAK_STRUCTURE:
        verdict = (
            "the clusters may not be real" if silhouette > clustering.NO_STRUCTURE else "there are no real clusters"
        )
        notes.append(f"The silhouette is only {silhouette:.2f}: {verdict}. k-means divides any cloud.")
    if model.task.context_steps:
        notes.append(
            "This model reads its series' history as an input, so its gates tell the series apart poorly. "
            "To cluster by gates, train with task=next_step."
        )
    if any(sequence.warmup for sequence in sequences):
        notes.append("The splits were cut in time, so these are parts of sequences. To cluster them whole, use input=.")
    return notes


def _sequences(model: TrainedModel, request: Analysis, given: Any) -> tuple[str, list[Sequence], list[Sequence]]:
    """The data's name, the sequences to cluster, and the same as they are scored: a split's text is not in lines."""
    if request.split and (request.input or given is not None):
        raise UserError(f"input names new data, and split={request.split} the run's own. Give one of the two.")
    if given is not None:
        sequences = [sequence for sequence in model.inputs.read(given) if len(sequence)]
        if not sequences:
            raise UserError("The input holds no step. Give data that does.")
        return "the input", model.task.per_lane(sequences), sequences
    if request.input:
        sequences = model.inputs.file(request.input)
        return request.input, model.task.per_lane(sequences), sequences
    available = list(model.saved.manifest.checksums)
    split = request.split or next(name for name in ("test", "valid", "train") if name in available)
    names = available if split == "all" else [split]
    splits = model.saved.splits(*names)
    examples = [(name, example) for name in names for example in model.task.examples(splits[name])]
    if not examples:
        raise UserError(f"The {split} split has only empty lines. Choose another split, or give input=.")
    sequences = [example for _, example in examples]
    if split == "all" and len({sequence.id for sequence in sequences}) < len(sequences):
        sequences = [replace(example, id=f"{name}/{example.id}") for name, example in examples]
    elif split == "all":
        sequences.sort(key=lambda sequence: natural(sequence.id))  # as before the split
    return split, sequences, [sequence for name in names for sequence in splits[name]]


def _sampled(sequences: list[Sequence], bytes_each: int, request: Analysis) -> tuple[list[Sequence], list[str]]:
    """The sequences to analyse, in their order, and a note if those are not all."""
    total = len(sequences)
    count = min(total, request.sample or max(MAX_BYTES // bytes_each, 1))
    check_fits(_COPIES * count * bytes_each, f"The gates of {count:,} sequences", "Ask for fewer with sample=.")
    if count == total:
        return sequences, []
    drawn = np.sort(np.random.default_rng(request.seed).choice(total, count, replace=False))
    note = f"These are {count:,} of the {total:,} sequences, drawn at random. For all, set sample={total}."
    return [sequences[index] for index in drawn], [note]


def gradient_window(model: TrainedModel, sequences: list[Sequence]) -> int:
    """The steps that gradients reach. A model that also reads backwards cuts no sequence."""
    window = model.saved.config.batching.window
    return window if model.scorer.model.architecture.causal else max(window, *map(len, sequences))


def _layer(layer: int | str | None, architecture: Architecture) -> str:
    blocks = list(architecture.blocks)
    known = {name.removeprefix("layer"): name for name in architecture.cells}
    from_end = {str(index - len(blocks)): name for index, name in enumerate(blocks)}
    found = (known | from_end).get(str(-1 if layer is None else layer).removeprefix("layer"))
    if not found:
        raise UserError(f"layer={layer}: the run has no such layer. Choose from {', '.join(known)}.")
    return found


def _gates(gates: list[str] | str | None, cell: Cell) -> list[str]:
    known = [*cell.gate_names, *cell.state_names]
    chosen = gates.replace(",", " ").split() if isinstance(gates, str) else gates
    if unknown := [gate for gate in chosen or () if gate not in known]:
        raise UserError(f"gates: this run's cell has no gate {unknown[0]}. Choose from {', '.join(known)}.")
    return list(dict.fromkeys(chosen or cell.gate_names or cell.state_names))
