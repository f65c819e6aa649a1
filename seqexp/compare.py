"""Rank the runs of a sweep, and say whether the lead is more than noise.

    python -m seqexp.compare sweep=last
    python -m seqexp.compare sweep=cells metric=valid/loss
    python -m seqexp.compare sweep=cells baseline='cell=lstm' tune=optim.lr
    python -m seqexp.compare sweep=sizes x=parameters
    python -m seqexp.compare runs=[3f2a,9c41,07be]

Runs that differ only by seed form a group. With tune=, each is shown at its own best value of those keys, chosen on
validation. report.html adds the curves, and table.csv, table.tex and curves.pdf are for a paper.
"""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from seqexp.base import atomic
from seqexp.base.messages import log
from seqexp.base.overwriting import places_in, refuse_overwriting
from seqexp.cli.command import run_command
from seqexp.config.components import typed
from seqexp.config.invocation import Invocation
from seqexp.config.settings import key_list
from seqexp.errors import UserError
from seqexp.tracking.records import Record, find_sweep
from seqexp.tracking.settings import TrackingSettings
from seqexp.tracking.store import Store


@dataclass(frozen=True, kw_only=True)
class Request:
    """The keys of `compare`.

    Args:
        sweep: A sweep's name, or `last`.
        runs: Runs to compare instead of a sweep, as in `runs=[3f2a,9c41]`.
        metric: What to rank by. null is the validation objective. `valid/*` is a run's best point, and ties go to the
            lower validation loss.
        baseline: The group to compare the others with, by its settings: `baseline='cell=lstm carry=stateful'`.
        tune: Hyperparameters to tune separately for each group. null is the sweep's `search.tune`, or else the keys
            that `baseline` leaves open. `tune=[]` shows every group.
        x: Also draw the metric against `parameters`, `state_size`, `seconds` or a key, in `scaling.pdf`. See
            docs/compare.md#scaling.
    """

    sweep: str | None = None
    runs: list[str] | str | None = None
    metric: str | None = None
    baseline: str | None = None
    tune: list[str] | str | None = None
    x: str | None = None
    trust: bool = False
    """Every command has it. This one imports no run's code."""


def compare(invocation: Invocation) -> None:
    """Rank the runs that the command names, and write the report."""
    request = typed(Request, {key: value for key, value in invocation.values.items() if key != "tracking"})
    if bool(request.sweep) == bool(request.runs):
        raise UserError("Say what to compare, with one of sweep=NAME, sweep=last and runs=[ID,ID].")
    tracking = typed(TrackingSettings, invocation.values["tracking"], "tracking")
    store = Store(replace(tracking, outage_seconds=min(tracking.outage_seconds, 3)))
    records = find_sweep(store, request.sweep) if request.sweep else _runs(store, request.runs or [])

    from seqexp.comparison import comparison, figures, ranking, report, scaling, tables

    sweep = records[0].tags["sweep"] if request.sweep else None
    tune = None if request.tune is None else key_list(request.tune)
    plotted = scaling.keys_along(request.x) if request.x else ()
    compared = comparison.compare(records, request.metric, request.baseline, tune, plotted)
    lines = scaling.lines(compared, request.x) if request.x else []
    assert invocation.output
    files = [invocation.output / name for name in ("report.html", "table.csv", "table.tex", "curves.pdf")]
    page, csv, tex, pdf = files
    if lines:
        files.append(invocation.output / "scaling.pdf")
    data = {place for record in records for place in places_in(record.parameters)}
    refuse_overwriting([*files, invocation.output / "result.json"], data)
    result = {"sweep": sweep} | compared.to_json() | {"scaling": [line.to_json() for line in lines]}
    folder = _artifact_folder(request, result)
    invocation.write_result(result | {"logged_as": folder})
    ranking.show(compared)
    if command := ranking.export_command(compared):
        log.info(f"To export the leader's best run: {command}{store.override}")
    curves = figures.read_curves(compared)
    title = f"Sweep {sweep}" if sweep else f"{len(records)} runs compared"
    atomic.write_text(page, report.page(compared, curves, title))
    tables.write_csv_table(csv, compared)
    atomic.write_text(tex, tables.latex(compared))
    figures.write_pdf(pdf, curves, ranking.setting_keys(compared))
    if request.x:
        figures.write_scaling_pdf(files[-1], lines, request.x, compared.metric, compared.sign)
        drawn = sum(len(line.points) for line in lines[: figures.MAX_CURVES])
        if drawn < len(compared.groups):
            log.info(f"scaling.pdf has {drawn} of the {len(compared.groups)} ranked groups: see docs/compare.md.")
    log.info(f"Report: {page}\nBeside it, for a paper: {', '.join(path.name for path in files[1:])}")
    run = compared.best.run
    with run.adding("The report", folder):
        for path in files:
            run.add_file(f"{folder}/{path.name}", path)


def _artifact_folder(request: Request, result: dict[str, Any]) -> str:
    """As in compare/valid_rmse-3f2a9c41. The digest keeps a comparison from replacing a different one."""
    metric = re.sub(r"\W+", "_", result["metric"], flags=re.ASCII)[:60]
    digest = hashlib.sha256(json.dumps([result, request.x]).encode()).hexdigest()
    return f"compare/{metric}-{digest[:8]}"


def _runs(store: Store, references: list[str] | str) -> list[Record]:
    named = references.split(",") if isinstance(references, str) else references
    runs = [store.find(reference.strip(), "runs") for reference in named]
    return list({run.id: Record(run) for run in runs}.values())


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the `compare` command."""
    run_command("compare", compare, __doc__, arguments, keys=Request)


if __name__ == "__main__":
    main()
