"""An analysis as the user gets it: tables, text and files."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from seqexp.analysis.explorer import explorer_page
from seqexp.analysis.findings import Findings
from seqexp.base.plain_text import aligned, number, printable
from seqexp.errors import RunError
from seqexp.inference.outputs import check_outputs
from seqexp.inference.spreadsheet import write_csv
from seqexp.inference.trained import TrainedModel
from seqexp.training.checkpoint import Arrays
from seqexp.training.metrics import Metrics

if TYPE_CHECKING:
    from pandas import DataFrame

FILES = ("activations.npz", "clusters.csv", "units.csv", "explorer.html")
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
        return self.findings.clusters_table()

    @property
    def units(self) -> DataFrame:
        return self.findings.units

    @property
    def reach(self) -> DataFrame | None:
        """The gradient's norm by `lag`. If there is none, the last of the `notes` says why."""
        return self.findings.truncation.reach_table() if self.findings.truncation else None

    @property
    def context(self) -> DataFrame | None:
        """The run's objective by `context`, or None as for `reach`."""
        return self.findings.truncation.context_table() if self.findings.truncation else None

    @property
    def files(self) -> tuple[str, ...]:
        """The names of what `write` writes."""
        return FILES + WINDOW_FILES if self.findings.truncation else FILES

    @property
    def activations(self) -> Arrays:
        """[N,H] under names such as `mean/layer0/update`, in the order of `clusters`."""
        return self.findings.pooled.arrays

    def write(self, folder: str | os.PathLike[str]) -> Path:
        """Write its `files`. Returns the explorer's path."""
        outputs = [Path(folder, name).expanduser() for name in self.files]
        check_outputs(outputs, self.model.saved, self.findings.input)
        gates, clusters, units, explorer = (Path(folder, name).expanduser().absolute() for name in FILES)
        write_csv(clusters, [self.clusters])
        write_csv(units, [self.units])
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
        found = self.findings
        gates = f"{found.pool}/{found.layer}/{'+'.join(found.gates)}"
        lines = [f"{printable(found.data)}: {len(found.sequences):,} sequences, by {gates}:"]
        width = max(32, *map(len, self.metrics))
        lines += [f"  {name:<{width}}{number(round(value, 3)):>10}" for name, value in self.metrics.items()]
        return "\n".join([*lines, "", *self._members(), "", *self.notes])

    def _write_truncation(self, folder: Path) -> None:
        if found := self.findings.truncation:
            from matplotlib.image import imsave

            from seqexp.analysis.truncation_figure import truncation_figure

            reach, context, figure = (folder / name for name in WINDOW_FILES)
            write_csv(reach, [found.reach_table()])
            write_csv(context, [found.context_table()])
            imsave(figure, truncation_figure(found))

    def _members(self) -> list[str]:
        groups = [ids.tolist() for _, ids in self.clusters.groupby("cluster")["id"]]
        sizes = [[str(cluster), f"{len(ids):,}"] for cluster, ids in enumerate(groups[:_SHOWN_CLUSTERS])]
        heads = [", ".join(one[:30] for one in ids[:_SHOWN_IDS]) + ", ..." * (len(ids) > _SHOWN_IDS) for ids in groups]
        rows = zip(aligned([["cluster", "sequences"], *sizes]), ["ids", *heads], strict=False)
        more = [f"and {len(groups) - len(sizes):,} more"] * (len(groups) > len(sizes))
        return [f"{size}  {printable(ids)}" for size, ids in rows] + more
