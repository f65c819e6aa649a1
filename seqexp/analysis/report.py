"""An analysis as the user gets it: tables, text and files."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pandas import DataFrame

from seqexp.analysis import positions
from seqexp.analysis.explorer import explorer_page
from seqexp.analysis.findings import Findings
from seqexp.base.plain_text import aligned, number, printable
from seqexp.errors import RunError
from seqexp.inference.outputs import check_outputs
from seqexp.inference.spreadsheet import write_csv
from seqexp.inference.trained import TrainedModel
from seqexp.training.checkpoint import Arrays
from seqexp.training.metrics import Metrics

FILES = ("activations.npz", "clusters.csv", "counts.csv", "units.csv", "explorer.html")
WINDOW_FILES = ("reach.csv", "context.csv", "truncation.png")
_SHOWN_CLUSTERS, _SHOWN_IDS = 16, 5


@dataclass(frozen=True, repr=False)
class Report:
    """What `analyze` finds. It prints as the command does."""

    model: TrainedModel
    findings: Findings

    @property
    def metrics(self) -> Metrics:
        return self.findings.metrics

    @property
    def notes(self) -> list[str]:
        return self.findings.notes

    @property
    def clusters(self) -> DataFrame:
        """A row for each sequence, as clusters.csv holds it."""
        findings = self.findings
        assignments = findings.clusters.assignments
        columns = {"id": findings.pooled.ids, "length": findings.pooled.lengths, "cluster": assignments}
        if any(label is not None for label in findings.labels):
            columns["label"] = np.array(findings.labels, object)
        return DataFrame(columns)

    @property
    def counts(self) -> DataFrame:
        """The `silhouette` and `stability` of each count of `clusters`, as counts.csv holds them."""
        return self.findings.counts

    @property
    def units(self) -> DataFrame:
        return self.findings.units

    @property
    def reach(self) -> DataFrame | None:
        """The gradient's norm by `lag`. If there is none, the last of the `notes` says why."""
        return DataFrame(self.findings.truncation.reach_columns) if self.findings.truncation else None

    @property
    def context(self) -> DataFrame | None:
        """The run's objective by `context`, or None as for `reach`."""
        return DataFrame(self.findings.truncation.context_columns) if self.findings.truncation else None

    @property
    def position(self) -> DataFrame | None:
        """A language model's `loss` by `position` in the document, as position.csv holds it."""
        return self.findings.positions

    @property
    def files(self) -> tuple[str, ...]:
        """The names of what `write` writes."""
        files = FILES + WINDOW_FILES if self.findings.truncation else FILES
        return files if self.position is None else (*files, positions.FILE)

    @property
    def activations(self) -> Arrays:
        """[N,H] under names such as `mean/layer0/update`, in the order of `clusters`."""
        return self.findings.pooled.arrays

    def write(self, folder: str | os.PathLike[str]) -> Path:
        """Write its `files`. Returns the explorer's path."""
        outputs = [Path(folder, name).expanduser() for name in self.files]
        check_outputs(outputs, self.model.saved, self.findings.input)
        gates, clusters, counts, units, explorer = (Path(folder, name).expanduser().absolute() for name in FILES)
        write_csv(clusters, [self.clusters])
        write_csv(counts, [self.counts])
        write_csv(units, [self.units])
        if self.position is not None:
            write_csv(units.with_name(positions.FILE), [self.position])
        page = explorer_page(self.model, self.findings)
        try:
            with gates.open("wb") as file:
                self.findings.pooled.write(file)
            explorer.write_text(page, "utf-8")
            self._write_truncation(explorer.parent)
        except OSError as error:
            raise RunError(f"Cannot write to {folder}: {error.strerror}. Make room, or choose another place.") from None
        return explorer

    def __repr__(self) -> str:
        findings = self.findings
        gates = f"{findings.pool}/{findings.layer}/{'+'.join(findings.gates)}"
        lines = [f"{printable(findings.data)}: {len(findings.sequences):,} sequences, by {gates}:"]
        width = max(32, *map(len, self.metrics))
        lines += [f"  {name:<{width}}{number(round(value, 3)):>10}" for name, value in self.metrics.items()]
        return "\n".join([*lines, "", *self._cluster_lines(), "", *self._count_lines(), *self.notes])

    def _write_truncation(self, folder: Path) -> None:
        if truncation := self.findings.truncation:
            from matplotlib.image import imsave

            from seqexp.analysis.truncation_figure import truncation_figure

            reach, context, figure = (folder / name for name in WINDOW_FILES)
            write_csv(reach, [DataFrame(truncation.reach_columns)])
            write_csv(context, [DataFrame(truncation.context_columns)])
            imsave(figure, truncation_figure(truncation))

    def _count_lines(self) -> list[str]:
        if len(self.findings.clusterings) < 2:
            return []
        rows = [["clusters", "silhouette", "stability"]]
        for clusters in sorted(self.findings.clusterings[1:], key=lambda clusters: clusters.count):
            rows.append([str(clusters.count), f"{clusters.silhouette:.2f}", f"{clusters.stability:.2f}"])
        return ["Other counts that fit. Compare them in the explorer, or take one with clusters=:", *aligned(rows), ""]

    def _cluster_lines(self) -> list[str]:
        """With the lengths, by which a cluster that only gathers the short sequences is recognised."""
        groups = [members for _, members in self.clusters.groupby("cluster")]
        sizes = [["cluster", "sequences", "steps"]]
        examples = ["ids"]
        for cluster, members in enumerate(groups[:_SHOWN_CLUSTERS]):
            ids, shortest, longest = members["id"].tolist(), members["length"].min(), members["length"].max()
            steps = f"{shortest:,}" if shortest == longest else f"{shortest:,} to {longest:,}"
            sizes.append([str(cluster), f"{len(ids):,}", steps])
            more = ", ..." if len(ids) > _SHOWN_IDS else ""
            examples.append(", ".join(name[:30] for name in ids[:_SHOWN_IDS]) + more)
        lines = [f"{size}  {printable(ids)}" for size, ids in zip(aligned(sizes), examples, strict=True)]
        if len(groups) > _SHOWN_CLUSTERS:
            lines.append(f"and {len(groups) - _SHOWN_CLUSTERS:,} more")
        return lines
