"""Write a run's predictions for new data, as CSV.

    python -m seqexp.predict run=last input=new.csv
    python -m seqexp.predict run=last input=new.csv output=predictions.csv

The input is in any format that the run's source reads, and may lack the targets. Where the truth is known, `score`
is the error in units of the usual validation error, and the most surprising values are listed (surprises=10).
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from seqexp.base import plain_text
from seqexp.base.bounds import Whole
from seqexp.base.messages import log
from seqexp.base.plain_text import aligned
from seqexp.cli import Invocation, run_command
from seqexp.runs.saved import RunRequest, open_run


@dataclass(frozen=True, kw_only=True)
class Prediction(RunRequest):
    """The keys of `predict`."""

    input: str | None = None
    output: str | None = None
    surprises: Whole = 10
    cold_steps: Whole = 3


def predict(invocation: Invocation) -> None:
    """Write the predictions, and list the most surprising values."""
    from seqexp.inference.predictions import Surprises
    from seqexp.inference.spreadsheet import output_path, write_csv
    from seqexp.inference.trained import TrainedModel

    assert invocation.output
    saved, request = open_run(Prediction, invocation.values)
    path = output_path(request.output, invocation.output / "predictions.csv", request.input)
    model = TrainedModel(saved)
    sequences = model.inputs.file(request.input)
    surprises = Surprises(sequences, request.surprises, request.cold_steps)
    rows = write_csv(path, map(surprises.note, model.tables(sequences)))
    invocation.write_result({"run_id": saved.run.id, "output": str(path), "rows": rows, "surprises": surprises.found})
    if surprises.found:
        but = f", but for forecasts from the first cold_steps={request.cold_steps}" if surprises.forecasts else ""
        log.info(f"\nThe most surprising values{but}:\n{_listing(surprises.found)}\n")
    log.info(f"Wrote {rows:,} predictions for {len(sequences):,} sequences to {path}.")


def _listing(records: list[dict[str, Any]]) -> str:
    def shown(name: str, value: Any) -> str:
        return plain_text.number(value) if name in ("prediction", "actual", "score") else str(value)

    return "\n".join(aligned([list(records[0]), *([shown(*item) for item in one.items()] for one in records)]))


def main(arguments: Sequence[str] | None = None) -> None:
    run_command("predict", predict, __doc__, arguments, keys=Prediction)


if __name__ == "__main__":
    main()
