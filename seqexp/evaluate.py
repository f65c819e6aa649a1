"""Score a saved run again, with its best weights.

    python -m seqexp.evaluate run=last
    python -m seqexp.evaluate run=last split=valid
    python -m seqexp.evaluate run=last data.test=other.txt
    python -m seqexp.evaluate run=last data.min_length=200 data.max_length=200
    python -m seqexp.evaluate run=last carry=stateless batching.window=10
    python -m seqexp.evaluate run=last adapt=cache
    python -m seqexp.evaluate run=last arithmetic=device
    python -m seqexp.evaluate run=last cutoffs=4 refit=true by=[store]
    python -m seqexp.evaluate run=last forecasts=[last_week.csv,ets.csv] data.test=actuals.csv

In MLflow the scores are logged beside the run's own, under a name that says what was changed. Those of other
data go to the output folder alone, but for a backtest's overall scores.
"""

from __future__ import annotations

from collections.abc import Sequence

from seqexp.base.messages import log
from seqexp.cli.command import run_command
from seqexp.config.invocation import Invocation
from seqexp.experiment.display import show_metrics
from seqexp.inference.evaluation import Evaluation, score_again
from seqexp.inference.outputs import check_outputs
from seqexp.inference.spreadsheet import write_csv
from seqexp.runs.saved import open_run
from seqexp.training.metrics import prefixed


def evaluate(invocation: Invocation) -> None:
    saved, request = open_run(Evaluation, invocation.values)
    assert invocation.output
    folder = invocation.output
    read = [request.data.get("test"), request.history, *request.listed("forecasts")]
    check_outputs([folder / "result.json", *folder.glob("backtest/*.csv")], saved, *read)
    if request.is_backtest:
        from seqexp.backtest.command import run_backtest

        invocation.write_result(run_backtest(saved, request, folder / "backtest"))
        return
    metrics, tables, logged_as = score_again(saved, request, invocation.choices.get("carry"))
    invocation.write_result({"run_id": saved.run.id, "metrics": metrics})
    show_metrics(metrics, saved.encoding.targets)
    if tables:
        import pandas as pd

        for name, columns in tables.items():
            write_csv(folder / name, [pd.DataFrame(columns)])
        log.info(f"The tables are in {folder}: {', '.join(tables)}.")
    if not logged_as:
        return
    with saved.run.adding("The score", logged_as):
        step = saved.last_step()
        logged = prefixed(logged_as, metrics)
        saved.run.skip_logged(logged, step)
        saved.run.log_metrics(logged, step)


def main(arguments: Sequence[str] | None = None) -> None:
    run_command("evaluate", evaluate, __doc__, arguments, keys=Evaluation)


if __name__ == "__main__":
    main()
