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

from collections.abc import Sequence
from dataclasses import dataclass, replace

from seqexp.base import atomic
from seqexp.base.messages import log
from seqexp.base.overwriting import places_in, refuse_overwriting
from seqexp.cli.command import run_command
from seqexp.config.components import typed
from seqexp.config.invocation import Invocation
from seqexp.config.settings import key_list
from seqexp.errors import RunError, UserError
from seqexp.tracking.records import Record, latest_sweeps, sweep_records
from seqexp.tracking.settings import TrackingSettings
from seqexp.tracking.store import Store


@dataclass(frozen=True, kw_only=True)
class Request:
    """The keys of `compare`.

    Args:
        sweep: A sweep's name, or `last`.
        runs: In its place, runs: `runs=[3f2a,9c41]`.
        metric: What to rank by. null is the validation objective. `valid/*` is a run's best point, and ties go to the
            lower validation loss.
        baseline: The group to compare the others with, by its settings: `baseline='cell=lstm carry=stateful'`.
        tune: Keys of which each group gets its own best value. null is the sweep's `search.tune`, or else the keys that
            `baseline` leaves open. `tune=[]` shows every group.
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
    records = _sweep(store, request.sweep) if request.sweep else _runs(store, request.runs or [])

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
    invocation.write_result({"sweep": sweep} | compared.to_json() | {"scaling": [line.to_json() for line in lines]})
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
        figures.write_scaling_pdf(files[-1], lines, request.x, compared.metric)
        drawn = sum(len(line.points) for line in lines[: figures.MAX_CURVES])
        if drawn < len(compared.groups):
            log.info(f"scaling.pdf has {drawn} of the {len(compared.groups)} ranked groups: see docs/compare.md.")
    log.info(f"Report: {page}\nBeside it, for a paper: {', '.join(path.name for path in files[1:])}")
    run = compared.best.run
    try:
        for path in files:
            run.add_file(path.name, path)
        run.send(wait=True)
        log.info(f"They are in MLflow too, among the artifacts of the best single run of any group, {run.id}.")
    except RunError as error:  # a store that the user may only read
        log.warning(f"The report is not logged to MLflow. {error}")


def _sweep(store: Store, name: str) -> list[Record]:
    latest = next(iter(latest_sweeps(store)), name) if name == "last" else name
    records = sweep_records(store, latest)
    if not records:
        known = latest_sweeps(store)[:8]
        cure = f"The latest are {', '.join(known)}." if known else "Run one with train -m, or check tracking.uri."
        raise UserError(f"sweep={name}: there is no such sweep in {store.uri}. {cure}")
    if len({record.experiment_id for record in records}) == 1:
        return records
    experiment = store.client.get_experiment_by_name(store.settings.experiment) if name != "last" else None
    chosen = [record for record in records if experiment and record.experiment_id == experiment.experiment_id]
    which = f"that of tracking.experiment={store.settings.experiment}" if chosen else "the latest"
    log.warning(f"Several experiments have a sweep {latest}. This is {which}.")
    return chosen or [record for record in records if record.experiment_id == records[-1].experiment_id]


def _runs(store: Store, references: list[str] | str) -> list[Record]:
    named = references.split(",") if isinstance(references, str) else references
    runs = [store.find(reference.strip(), "runs") for reference in named]
    return list({run.id: Record(run) for run in runs}.values())


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the `compare` command."""
    run_command("compare", compare, __doc__, arguments, keys=Request)


if __name__ == "__main__":
    main()
