"""Look inside a run: choose the sequences, pool their gates, cluster them, and say what that shows."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from pandas import DataFrame

from seqexp.analysis import clustering
from seqexp.analysis.clustering import Clusterer, Clustering
from seqexp.analysis.positions import loss_by_position
from seqexp.analysis.profile import Profiles
from seqexp.analysis.rejoining import rejoined
from seqexp.analysis.truncation import Truncation, measure_truncation
from seqexp.analysis.units import Units, unit_metrics, unit_notes
from seqexp.base.bounds import Count, Whole
from seqexp.base.overwriting import Place
from seqexp.base.plain_text import natural
from seqexp.data.dataset import Sequence
from seqexp.data.labels import Label
from seqexp.data.limits import check_fits
from seqexp.data.sources.generator import Generator
from seqexp.errors import UserError
from seqexp.inference.activations import Pooled, unlabelled, watch
from seqexp.inference.trained import TrainedModel
from seqexp.nn.architecture import Architecture
from seqexp.nn.capture import captured_names, units_name
from seqexp.nn.cell import Cell
from seqexp.runs.saved import RunRequest
from seqexp.training.metrics import Metrics

HIGHER_IS_BETTER = ("clusters/ari", "clusters/baseline_ari", "clusters/silhouette", "clusters/stability")
MAX_BYTES = 1 << 29
"""Of the pooled gates and the profiles, unless `sample` says otherwise."""
_COPIES = 4
"""Of those bytes, at the peak: the sums in float64, the points, and their centred copies."""
_UNSTABLE = 0.8
"""Below this stability, a note says that the clusters may not be real."""


@dataclass(frozen=True, kw_only=True)
class Analysis(RunRequest):
    """The keys of `analyze`.

    Args:
        input: A file of new data to analyse instead of a split.
        split: `auto` clusters all of a `next_step` run's stored data. Otherwise, and for the truncation curves, it
            takes the first available of `test`, `valid` and `train`. A run on your own generator needs `trust=true`.
        sample: Maximum number of sequences, drawn at random. null allows 512 MB of pooled gates.
        clusters: Number of clusters. See docs/activations.md#how-many-clusters.
        pool: How gates are summarised over time. null means `last` if only the last step is scored, otherwise
            `profile`. See docs/activations.md#clusters.
        gates: The gates or states to cluster. null means all gates.
        layer: The layer, counted from 0, or `0_backward` for a backward cell. null means the last.
        seed: Random seed for sampling sequences and targets.
        lags: How far back the truncation curves go. null means four windows, and at least 128 steps.
    """

    input: str | None = None
    split: Literal["auto", "train", "valid", "test", "all"] | None = "auto"
    sample: Count | None = None
    clusters: Literal["auto"] | Count = "auto"
    pool: Literal["last", "mean", "profile"] | None = None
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
    clusterings: list[Clustering]
    """The chosen count's, and then those of the counts that fit about as well."""
    counts: DataFrame
    units: DataFrame
    ranges: dict[str, tuple[int, int]]
    metrics: Metrics
    notes: list[str]
    truncation: Truncation | None = None
    input: Place | None = None
    """Where the sequences were read, unless they are the run's or were in memory."""
    positions: DataFrame | None = None

    @property
    def clusters(self) -> Clustering:
        return self.clusterings[0]


def analyse(model: TrainedModel, request: Analysis, given: Any = None) -> Findings:
    """Pool and cluster the gates. `given` is data in memory, in place of `request.input`."""
    config = model.saved.config
    scorer = model.scorer
    layer = _layer(request.layer, config.architecture(model.task))
    if request.lags and request.lags < config.batching.window:
        raise UserError(f"lags={request.lags} ends within batching.window={config.batching.window}. Raise it.")
    pool = request.pool or ("last" if model.encoding.last_only else "profile")
    cell = scorer.model.cells[layer]
    gates = _gates(request.gates, cell)
    data, sequences, uncut = _sequences(model, request, given)
    profile_bytes = Profiles.bytes_a_sequence(cell.size) if pool == "profile" else 0
    sequences, notes = _sampled(sequences, Pooled.bytes_a_sequence(scorer.model) + profile_bytes, request)
    asked = None if request.clusters == "auto" else request.clusters
    if asked and asked > len(sequences):
        raise UserError(f"clusters={asked} is more than the {len(sequences):,} sequences of {data}. Ask for fewer.")

    pooled = Pooled(scorer, sequences)
    units = Units(scorer.model)
    profiles = Profiles(f"{layer}/{units_name(cell)}", cell.size, pooled.lengths) if pool == "profile" else None
    for activations in watch(scorer, unlabelled(sequences)):
        pooled.add(activations)
        units.add(activations)
        if profiles:
            profiles.add(activations)
    points = np.hstack([pooled.arrays[f"{'mean' if profiles else pool}/{layer}/{gate}"] for gate in gates])
    finite = np.isfinite(points).all(axis=1)
    if not finite.all():
        raise UserError(f"The gates of sequence {pooled.ids[finite.argmin()]} overflow. Look for huge values in it.")
    if profiles:
        points = profiles.points(points)

    clusterings, counts = _clusterings(points, asked, request.seed)
    notes += _cluster_notes(model, clusterings[0], asked, sequences)
    labels = clustering.sequence_labels(sequences, model.encoding)
    if clustering.are_classes(labels, model.encoding) and clusterings[0].count > 1:
        baseline = Clusterer(clustering.raw_summaries(sequences, model.encoding.input_scale), asked, request.seed)
        clusterings = [_with_agreement(clusters, baseline, labels) for clusters in clusterings]
        if len({*labels} - {None}) == 1:
            notes.append("Every sequence has the same last label, so clusters/ari says nothing.")
        elif model.encoding.classes:
            notes.append("The labels also trained the model, so clusters that match them were taught, not discovered.")
    metrics = clusterings[0].metrics

    table = units.table()
    window = gradient_window(model, sequences)
    metrics |= unit_metrics(table, window)
    notes += unit_notes(table, window, max(sequence.first + model.task.length(sequence) for sequence in sequences))
    scored = _drawn(uncut, len(sequences), request.seed)  # a sample of many series, but a text whole
    truncation, verdict = measure_truncation(model, scored, request.lags, request.seed)
    if truncation:
        metrics |= truncation.metrics
    positions = loss_by_position(scorer, scored)
    clustered = data, sequences, labels, pooled, pool, layer, gates, points, clusterings, counts
    place = given if isinstance(given, str | os.PathLike) else request.input
    return Findings(*clustered, table, units.ranges, metrics, [*notes, verdict], truncation, place, positions)


def _clusterings(points: np.ndarray, asked: int | None, seed: int) -> tuple[list[Clustering], DataFrame]:
    """The clustering that was asked for or is best, then the others that fit; and the scores of every count."""
    scored = Clusterer(points, asked, seed).scored()
    fitting = clustering.fitting_counts(scored)
    chosen = scored.get(asked or next(iter(fitting), 1), Clustering(np.zeros(len(points), int)))
    others = [scored[count] for count in fitting if count != chosen.count]
    rows = [(count, one.silhouette, one.stability) for count, one in scored.items() if one.count == count]
    return [chosen, *others], DataFrame(rows, columns=["clusters", "silhouette", "stability"])


def _with_agreement(clusters: Clustering, baseline: Clusterer, labels: list[Label | None]) -> Clustering:
    agreement = {
        "clusters/ari": clustering.adjusted_rand_index(labels, clusters.assignments),
        "clusters/baseline_ari": clustering.adjusted_rand_index(labels, baseline.assignments(clusters.count)),
    }
    return replace(clusters, agreement=agreement)


def _cluster_notes(
    model: TrainedModel, clusters: Clustering, asked: int | None, sequences: list[Sequence]
) -> list[str]:
    """The reasons to doubt the clusters."""
    notes = []
    if asked is None and len(sequences) < 3:
        notes.append("Finding clusters takes three sequences or more, so all are in one.")
    elif clusters.count < (asked or 2):
        notes.append(f"The gates have only {clusters.count} different values, and so there are no more clusters.")
    if clusters.stability < _UNSTABLE:
        notes.append(
            f"With a stability of only {clusters.stability:.2f}, the {clusters.count} clusters may not be real."
        )
    elif clusters.count > 1 and not clusters.separate:
        notes.append(f"Some of the {clusters.count} clusters touch, so they may be parts of one group.")
    if model.task.context_steps:
        notes.append(
            "This model reads its series' history as an input, so its gates tell the series apart poorly. "
            "To cluster by gates, train with task=next_step."
        )
    if any(sequence.warmup for sequence in sequences):
        notes.append("The splits were cut in time, so these are parts of sequences. For whole ones, use split=all.")
    return notes


def _sequences(model: TrainedModel, request: Analysis, given: Any) -> tuple[str, list[Sequence], list[Sequence]]:
    """The data's name, the sequences to cluster, and those to score, in which a split's text is not in lines."""
    split: str = request.split or "auto"
    if split != "auto" and (request.input or given is not None):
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
    held_out = next(name for name in ("test", "valid", "train") if name in available)
    scored = available if split == "all" else [held_out if split == "auto" else split]
    if split == "auto":
        split = "all" if _clusters_all_splits(model) else held_out
    names = available if split == "all" else [split]
    splits = model.saved.splits(*names)
    clustered = rejoined(splits) if split == "all" else splits
    examples = [(name, example) for name in names for example in model.task.examples(clustered[name])]
    if not examples:
        raise UserError(f"The {split} split has only empty lines. Choose another split, or give input=.")
    sequences = [example for _, example in examples]
    if split == "all" and len({sequence.id for sequence in sequences}) < len(sequences):
        sequences = [replace(example, id=f"{name}/{example.id}") for name, example in examples]
    elif split == "all":
        sequences.sort(key=lambda sequence: natural(sequence.id))  # as before the split
    return split, sequences, [sequence for name in scored for sequence in splits[name]]


def _clusters_all_splits(model: TrainedModel) -> bool:
    """Whether the cell learned stored series by predicting them. It saw no label then, so none need be held out."""
    encoding = model.encoding
    predicts_series = encoding.predicts == "numbers" and bool(encoding.horizon) and not model.task.context_steps
    return predicts_series and not isinstance(model.saved.config.source, Generator)


def _sampled(sequences: list[Sequence], bytes_each: int, request: Analysis) -> tuple[list[Sequence], list[str]]:
    """The sequences to analyse, in their order, and a note if those are not all."""
    total = len(sequences)
    count = min(total, request.sample or max(MAX_BYTES // bytes_each, 1))
    check_fits(_COPIES * count * bytes_each, f"The gates of {count:,} sequences", "Ask for fewer with sample=.")
    if count == total:
        return sequences, []
    note = f"These are {count:,} of the {total:,} sequences, drawn at random. For all, set sample={total}."
    return _drawn(sequences, count, request.seed), [note]


def _drawn(sequences: list[Sequence], count: int, seed: int) -> list[Sequence]:
    """At most `count` of them, in their order."""
    drawn = np.random.default_rng(seed).choice(len(sequences), min(count, len(sequences)), replace=False)
    return [sequences[index] for index in np.sort(drawn)]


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
    known = captured_names(cell)
    chosen = gates.replace(",", " ").split() if isinstance(gates, str) else gates
    if unknown := [gate for gate in chosen or () if gate not in known]:
        raise UserError(f"gates: this run's cell has no gate {unknown[0]}. Choose from {', '.join(known)}.")
    return list(dict.fromkeys(chosen or cell.gate_names or known))
