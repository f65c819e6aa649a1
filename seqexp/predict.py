"""Write a run's predictions for new data, as CSV.

    python -m seqexp.predict run=last input=new.csv
    python -m seqexp.predict run=last input=new.csv output=predictions.csv
    python -m seqexp.predict run=last input=sales.csv origins=last
    python -m seqexp.predict run=last input=sales.csv origins=[2025-03-02,2025-03-09]
    python -m seqexp.predict run=last input=last_week.csv origins=last history=sales.csv
    python -m seqexp.predict run=last input=lines.txt per=sequence

The input is in any format that the run's source reads, and may lack the targets. Where the truth is known, `score`
is an anomaly score: the error in units of the validation residuals' scale. The highest are listed (surprises=10).
origins=last gives only the forecast as of the latest time that has a value, and draws it in forecast.png. New rows
that continue the run's own series get their history from its data files, unless history= says otherwise.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from seqexp.base import atomic, plain_text
from seqexp.base.bounds import Whole
from seqexp.base.messages import log
from seqexp.base.plain_text import aligned, counted
from seqexp.cli.command import run_command
from seqexp.config.invocation import Invocation
from seqexp.errors import UserError
from seqexp.runs.saved import RunRequest, open_run


@dataclass(frozen=True, kw_only=True)
class Prediction(RunRequest):
    """The keys of `predict`.

    Args:
        input: New data, in the run's data format. For a generator, an `.npy` file or `file.py:function`.
        output: The CSV file to write. null means `predictions.csv` in the output folder.
        origins: Where forecasts start: `all` steps, the `last` observed time, each series' own end (`ends`), or given
            times. Any choice but `all` also plots `forecast.png`. See docs/forecasts.md#origins.
        history: The rows preceding the input: a file, `none`, or `auto` for the run's own data. See
            docs/forecasts.md#new-rows.
        per: For text, `sequence` returns one row per line, with its log probability and perplexity.
        surprises: How many of the highest anomaly scores to list.
        cold_steps: Initial steps that get no anomaly score. Forecasters skip at least one season plus eight steps.
    """

    input: str | None = None
    output: str | None = None
    origins: str | list[str] = "all"
    history: str = "auto"
    per: Literal["step", "sequence"] = "step"
    surprises: Whole = 10
    cold_steps: Whole = 3


def predict(invocation: Invocation) -> None:
    """Write the predictions, and list the highest anomaly scores."""
    from seqexp.base.plots import rgb_image
    from seqexp.inference.anomalies import TopAnomalies
    from seqexp.inference.history import with_history
    from seqexp.inference.outputs import check_outputs, csv_path
    from seqexp.inference.spreadsheet import write_csv
    from seqexp.inference.trained import TrainedModel, as_origins

    assert invocation.output
    saved, request = open_run(Prediction, invocation.values)
    path = csv_path(request.output, invocation.output / "predictions.csv")
    figure_path = invocation.output / "forecast.png"
    check_outputs([path, invocation.output / "result.json", figure_path], saved, request.input, request.history)
    model = TrainedModel(saved)
    origins = as_origins(request.origins)
    sequences = with_history(saved, model.inputs.file(request.input), request.history, origins)
    predictions = model.predictions(sequences, origins)
    predicted = {one.sequence.id: one.sequence for one in predictions.wanted}
    anomalies = TopAnomalies(list(predicted.values()), request.surprises)
    rows = write_csv(path, map(anomalies.add, model.tables(predictions, request.per, request.cold_steps)))
    result = {"run_id": saved.run.id, "output": str(path), "rows": rows, "surprises": anomalies.found}
    left_out = [sequence.id for sequence in sequences if sequence.id not in predicted]
    invocation.write_result(result | {"left_out": left_out})
    if anomalies.found:
        log.info(f"\nThe highest anomaly scores:\n{_listing(anomalies.found)}\n")
    log.info(f"Wrote {counted(rows, 'prediction')} for {counted(len(predictions.wanted), 'sequence')} to {path}.")
    if origins and (figure := model.task.origins_figure(model.scorer.model.head, *predictions)):
        from matplotlib.image import imsave

        with atomic.writing(figure_path, UserError) as file:
            imsave(file, rgb_image(figure), format="png")
        log.info(f"Drew {len(figure.axes)} series in {figure_path}.")


def _listing(records: list[dict[str, Any]]) -> str:
    def shown(name: str, value: Any) -> str:
        return plain_text.number(value) if isinstance(value, float) and name != "time" else str(value)

    rows = [[shown(name, value) for name, value in record.items()] for record in records]
    return "\n".join(aligned([list(records[0]), *rows]))


def main(arguments: Sequence[str] | None = None) -> None:
    run_command("predict", predict, __doc__, arguments, keys=Prediction)


if __name__ == "__main__":
    main()
