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
from seqexp.cli import Invocation, run_command
from seqexp.errors import UserError
from seqexp.inference.generation import Sampling, check_can_generate, continuation_tables, continue_text
from seqexp.inference.spreadsheet import output_path, write_csv
from seqexp.inference.trained import TrainedModel
from seqexp.runs.saved import RunRequest, open_run


@dataclass(frozen=True, kw_only=True)
class Generation(RunRequest, Sampling):
    prompt: str = ""
    input: str | None = None
    output: str | None = None


def generate(invocation: Invocation) -> None:
    saved, request = open_run(Generation, invocation.values)
    check_can_generate(saved.encoding, saved.name)
    text = saved.encoding.vocabulary is not None
    for key in ("input", "output") if text else ("prompt", "temperature", "top_k"):
        if getattr(request, key) != getattr(Generation, key):
            kind, instead = ("text", "prompt=") if text else ("series, and draws nothing at random", "input=")
            raise UserError(f"{key} has no meaning here: this run continues {kind}. Leave it out, and give {instead}.")
    (_text if text else _series)(TrainedModel(saved), request, invocation)


def _text(model: TrainedModel, request: Generation, invocation: Invocation) -> None:
    text = continue_text(model.scorer, request.prompt, request)
    invocation.write_result({"run_id": model.saved.run.id, "text": text})
    words = model.encoding.vocabulary and model.encoding.vocabulary.level == "word"
    whole = request.prompt + (" " if words and request.prompt[-1:].strip() else "") + text
    print("".join(one if one.isspace() else printable(one) for one in whole))


def _series(model: TrainedModel, request: Generation, invocation: Invocation) -> None:
    assert invocation.output
    path = output_path(request.output, invocation.output / "generated.csv", request.input)
    sequences = model.inputs.file(request.input)
    rows = write_csv(path, continuation_tables(model.scorer, sequences, request.length))
    invocation.write_result({"run_id": model.saved.run.id, "output": str(path), "rows": rows})
    log.info(f"Wrote the next {request.length:,} steps of {len(sequences):,} sequences to {path}.")


def main(arguments: Sequence[str] | None = None) -> None:
    run_command("generate", generate, __doc__, arguments, keys=Generation)


if __name__ == "__main__":
    main()
