"""Look inside a run: choose the sequences, pool their gates, cluster them, and say what that shows."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from seqexp.analysis import clustering
from seqexp.analysis.truncation import Truncation, judge_window
from seqexp.analysis.units import Units, unit_metrics, unit_notes
from seqexp.base.bounds import Count, Whole
from seqexp.base.overwriting import Place
from seqexp.data.dataset import Sequence
from seqexp.data.labels import Label
from seqexp.data.limits import check_fits
from seqexp.errors import UserError
from seqexp.inference.activations import Pooled, unlabelled, watch
from seqexp.inference.trained import TrainedModel
from seqexp.nn.architecture import Architecture
from seqexp.nn.cell import Cell
from seqexp.runs.saved import RunRequest
from seqexp.training.metrics import Metrics

if TYPE_CHECKING:
    from pandas import DataFrame

HIGHER_IS_BETTER = ("clusters/ari", "clusters/baseline_ari", "clusters/silhouette")
MOST_BYTES = 1 << 29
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
    members: np.ndarray
    units: DataFrame
    ranges: dict[str, tuple[int, int]]
    metrics: Metrics
    notes: list[str]
    truncation: Truncation | None = None
    input: Place | None = None
    """Where the sequences were read, unless they are the run's or were in memory."""

    def clusters_table(self) -> DataFrame:
        """A row for each sequence, as clusters.csv holds it."""
        import pandas as pd

        table = pd.DataFrame({"id": self.pooled.ids, "length": self.pooled.lengths, "cluster": self.members})
        labelled = any(label is not None for label in self.labels)
        return table.assign(label=np.array(self.labels, object)) if labelled else table


def analyse(model: TrainedModel, request: Analysis, given: Any = None) -> Findings:
    """Pool and cluster the gates. `given` is data in memory, in place of `request.input`."""
    config, encoding = model.saved.config, model.encoding
    layer = _layer(request.layer, config.architecture(model.task))
    if request.lags and request.lags < config.batching.window:
        raise UserError(f"lags={request.lags} ends within batching.window={config.batching.window}. Raise it.")
    data, sequences, uncut = _sequences(model, request, given)
    count = None if request.clusters == "auto" else request.clusters
    sequences, sampling = _sampled(sequences, Pooled.bytes_a_sequence(model.scorer.model), request)
    if count and count > len(sequences):
        raise UserError(f"clusters={count} is more than the {len(sequences):,} sequences of {data}. Ask for fewer.")
    scorer, pool = model.scorer, request.pool or ("last" if encoding.last_only else "mean")
    gates = _gates(request.gates, scorer.model.cells[layer])
    pooled, units = Pooled(scorer, sequences), Units(scorer.model)
    for seen in watch(scorer, unlabelled(sequences)):
        pooled.add(seen)
        units.add(seen)
    points = np.hstack([pooled.arrays[f"{pool}/{layer}/{gate}"] for gate in gates])
    if not (finite := np.isfinite(points).all(axis=1)).all():
        raise UserError(f"The gates of sequence {pooled.ids[finite.argmin()]} overflow. Look for huge values in it.")
    found, labels = clustering.cluster(points, count, request.seed), clustering.sequence_labels(sequences, encoding)
    metrics, notes = _judged(found, count, len(sequences))
    notes = sampling + notes
    if model.task.context_steps:
        notes.append(
            "This model is given its series' history, in a rolling scale, so its gates tell the series apart poorly. "
            "To cluster by gates, train with task=next_step."
        )
    if any(sequence.warmup for sequence in sequences):
        notes.append("The splits were cut in time, so these are parts of sequences. To cluster them whole, use input=.")
    if clustering.are_classes(labels, encoding) and found.count > 1:
        raw = clustering.cluster(clustering.raw_summaries(sequences, encoding.input_scale), found.count, request.seed)
        metrics["clusters/ari"] = clustering.agreement(labels, found.members)
        metrics["clusters/baseline_ari"] = clustering.agreement(labels, raw.members)
        if len({*labels} - {None}) == 1:
            notes.append("Every sequence has the same last label, so clusters/ari says nothing.")
        elif encoding.classes:
            notes.append("The labels also trained the model, so clusters that match them were taught, not discovered.")
    table, window = units.table(), gradient_window(model, sequences)
    metrics |= unit_metrics(table, window)
    notes += unit_notes(table, window, max(one.first + model.task.length(one) for one in sequences))
    scored = min(uncut, sequences, key=len)  # a sample of many series, but a text whole
    truncation, verdict = judge_window(model, scored, request.lags, request.seed)
    metrics |= truncation.metrics if truncation else {}
    clustered = data, sequences, labels, pooled, pool, layer, gates, points, found.members
    place = given if isinstance(given, str | os.PathLike) else request.input
    return Findings(*clustered, table, units.ranges, metrics, [*notes, verdict], truncation, place)


def _judged(found: clustering.Clustering, asked: int | None, sequences: int) -> tuple[Metrics, list[str]]:
    metrics: Metrics = {"clusters/count": found.count}
    notes = []
    if asked is None and sequences < 3:
        notes.append("Finding clusters takes three sequences or more, so all are in one.")
    elif found.count < (asked or 2):
        notes.append(f"The gates have only {found.count} different values, and so there are no more clusters.")
    if (silhouette := found.silhouette) is not None:
        metrics["clusters/silhouette"] = silhouette
        if silhouette <= clustering.WEAK:
            verdict = "there are no real clusters" if silhouette <= clustering.NONE else "the clusters may not be real"
            notes.append(f"The silhouette is only {silhouette:.2f}: {verdict}. k-means divides any cloud.")
    return metrics, notes


def _sequences(model: TrainedModel, request: Analysis, given: Any) -> tuple[str, list[Sequence], list[Sequence]]:
    """The data's name, the sequences to cluster, and the same as they are scored: a split's text is not in lines."""
    if request.split and (request.input or given is not None):
        raise UserError(f"input names new data, and split={request.split} the run's own. Give one of the two.")
    if given is not None:
        if not (sequences := [sequence for sequence in model.inputs.read(given) if len(sequence)]):
            raise UserError("The input holds no step. Give data that does.")
        return "the input", model.task.per_lane(sequences), sequences
    if request.input:
        sequences = model.inputs.file(request.input)
        return request.input, model.task.per_lane(sequences), sequences
    has = list(model.saved.manifest.checksums)
    split = request.split or next(name for name in ("test", "valid", "train") if name in has)
    names = has if split == "all" else [split]
    splits = model.saved.splits(*names)
    named = [(name, one) for name in names for one in model.task.examples(splits[name])]
    uncut = [one for name in names for one in splits[name]]
    if not named:
        raise UserError(f"The {split} split has only empty lines. Choose another split, or give input=.")
    if split != "all":
        return split, [one for _, one in named], uncut
    if len({one.id for _, one in named}) < len(named):
        return split, [replace(one, id=f"{name}/{one.id}") for name, one in named], uncut
    from seqexp.data.sources.table.sheet import natural

    return split, sorted((one for _, one in named), key=lambda one: natural(one.id)), uncut  # as before the split


def _sampled(sequences: list[Sequence], bytes_each: int, request: Analysis) -> tuple[list[Sequence], list[str]]:
    """The sequences to analyse, in their order, and a note if those are not all."""
    total = len(sequences)
    count = min(total, request.sample or max(MOST_BYTES // bytes_each, 1))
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
    from_end = {str(at - len(blocks)): name for at, name in enumerate(blocks)}
    if not (found := (known | from_end).get(str(-1 if layer is None else layer).removeprefix("layer"))):
        raise UserError(f"layer={layer}: the run has no such layer. Choose from {', '.join(known)}.")
    return found


def _gates(gates: list[str] | str | None, cell: Cell) -> list[str]:
    known = [*cell.gate_names, *cell.state_names]
    chosen = gates.replace(",", " ").split() if isinstance(gates, str) else gates
    if unknown := [gate for gate in chosen or () if gate not in known]:
        raise UserError(f"gates: this run's cell has no gate {unknown[0]}. Choose from {', '.join(known)}.")
    return list(dict.fromkeys(chosen or cell.gate_names or cell.state_names))
