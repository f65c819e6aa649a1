"""Continue a text, or the series of a file.

    python -m seqexp.generate run=last prompt="the company said" length=40
    python -m seqexp.generate run=last temperature=0.7 top_k=20 seed=1
    python -m seqexp.generate run=last input=new.csv length=48 output=future.csv

temperature=0 takes the likeliest token each time. A series needs a run that forecasts all of its inputs.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from seqexp.base.messages import log
from seqexp.base.plain_text import printable
from seqexp.cli.command import run_command
from seqexp.config.invocation import Invocation
from seqexp.data.vocabulary import Vocabulary
from seqexp.errors import UserError
from seqexp.inference.generation import Sampling, continuation_tables, continue_text
from seqexp.inference.outputs import check_outputs, csv_path
from seqexp.inference.spreadsheet import write_csv
from seqexp.inference.trained import TrainedModel
from seqexp.runs.saved import RunRequest, open_run


@dataclass(frozen=True, kw_only=True)
class Generation(RunRequest, Sampling):
    """The keys of `generate`.

    Args:
        prompt: The text to continue.
        input: A file of series to continue.
        output: The CSV file to write. null means `generated.csv` in the output folder.
    """

    prompt: str = ""
    input: str | None = None
    output: str | None = None


def generate(invocation: Invocation) -> None:
    """Continue what the command names, and print or write it."""
    saved, request = open_run(Generation, invocation.values)
    assert invocation.output
    check_outputs([invocation.output / "result.json"], saved)
    model = TrainedModel(saved)
    model.check_can_generate()
    if saved.encoding.vocabulary:
        _print_text(model, saved.encoding.vocabulary, request, invocation)
    else:
        _write_series(model, request, invocation)


def _write_series(model: TrainedModel, request: Generation, invocation: Invocation) -> None:
    _refuse(request, ("prompt", "temperature", "top_k"), "series, and draws nothing at random", "input=")
    assert invocation.output
    path = csv_path(request.output, invocation.output / "generated.csv")
    check_outputs([path], model.saved, request.input)
    sequences = model.inputs.file(request.input)
    rows = write_csv(path, continuation_tables(model.scorer, sequences, request.length))
    invocation.write_result({"run_id": model.saved.run.id, "output": str(path), "rows": rows})
    log.info(f"Wrote the next {request.length:,} steps of {len(sequences):,} sequences to {path}.")


def _print_text(model: TrainedModel, vocabulary: Vocabulary, request: Generation, invocation: Invocation) -> None:
    _refuse(request, ("input", "output"), "text", "prompt=")
    text = continue_text(model.scorer, vocabulary, request.prompt, request)
    invocation.write_result({"run_id": model.saved.run.id, "text": text})
    space = " " if vocabulary.level in ("word", "id") and request.prompt[-1:].strip() else ""
    print("".join(char if char.isspace() else printable(char) for char in request.prompt + space + text))


def _refuse(request: Generation, keys: tuple[str, ...], kind: str, instead: str) -> None:
    for key in keys:
        if getattr(request, key) != getattr(Generation, key):
            raise UserError(f"{key} has no meaning here: this run continues {kind}. Leave it out, and give {instead}.")


def main(arguments: Sequence[str] | None = None) -> None:
    run_command("generate", generate, __doc__, arguments, keys=Generation)


if __name__ == "__main__":
    main()
