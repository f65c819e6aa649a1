"""Continue a text or a series, by feeding the model its own output."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import singledispatch
from typing import TYPE_CHECKING, Any

import numpy as np

from seqexp.base.bounds import Count, NonNegative, Whole
from seqexp.base.messages import log
from seqexp.data.dataset import Sequence
from seqexp.data.encoding import Encoding
from seqexp.data.encoding_kinds import ForecastEncoding, TextEncoding
from seqexp.data.limits import check_fits
from seqexp.data.vocabulary import tokenize
from seqexp.errors import UserError
from seqexp.inference.inputs import NewData, NewText
from seqexp.inference.predictions import number_rows, tables
from seqexp.inference.stream import Lanes
from seqexp.training.scoring import Scorer

if TYPE_CHECKING:
    from pandas import DataFrame

_LANES = 64


@dataclass(frozen=True, kw_only=True)
class Sampling:
    """How much to generate, and how tokens are drawn.

    Args:
        length: The tokens or steps to add.
        temperature: Divides the logits. 0 takes the likeliest token.
        top_k: Draw only among so many of the likeliest tokens. null is all.
        seed: Decides the draws.
    """

    length: Count = 100
    temperature: NonNegative = 1.0
    top_k: Count | None = None
    seed: Whole = 0


@singledispatch
def check_can_generate(encoding: Encoding, name: str) -> None:
    """Refuse a run that cannot feed on its own output."""
    raise UserError(
        f"{name} was trained for {encoding.task}, so it has nothing to continue: generate needs a language model "
        "or a forecaster. Use predict."
    )


check_can_generate.register(TextEncoding, lambda encoding, name: None)


@check_can_generate.register
def _check_forecast(encoding: ForecastEncoding, name: str) -> None:
    if lacking := [feature for feature in encoding.features if feature not in encoding.targets]:
        raise UserError(
            f"{name} reads {', '.join(lacking[:10])} but does not forecast it, so it cannot feed on its own "
            "predictions. Use predict, or train without data.target."
        )


@singledispatch
def continued(inputs: NewData, scorer: Scorer, start: Any, sampling: Sampling) -> str | list[np.ndarray]:
    """What follows `start`, which `inputs` reads: each series' next steps, or a prompt's next tokens."""
    return list(continue_series(scorer, inputs.read(start), sampling.length))


@continued.register
def _continue_text(inputs: NewText, scorer: Scorer, prompt: Any, sampling: Sampling) -> str:
    if not isinstance(prompt, str):
        raise UserError("This run reads text. Give the prompt as a string.")
    vocabulary = inputs.encoding.vocabulary
    if unknown := sorted(set(tokenize(prompt, vocabulary.level)) - vocabulary.ids.keys()):
        log.warning(f"The vocabulary lacks {', '.join(map(repr, unknown[:10]))} of the prompt: read as <unk>.")
    lanes, rng = Lanes(scorer, 1), np.random.default_rng(sampling.seed)
    chunk, tokens = vocabulary.encode_line(prompt)[:-1], []
    for _ in range(sampling.length):
        tokens.append(draw(lanes.last_outputs([chunk])[0], sampling, rng))
        chunk = np.array(tokens[-1:], np.int32)
    return vocabulary.decode(tokens)


def draw(logits_K: np.ndarray, sampling: Sampling, rng: np.random.Generator) -> int:
    """Draw the next token."""
    if not sampling.temperature:
        return int(logits_K.argmax())
    allowed = np.argsort(-logits_K, kind="stable")[: sampling.top_k] if sampling.top_k else np.arange(len(logits_K))
    with np.errstate(over="ignore"):  # a temperature near 0 is greedy too
        chances = np.exp((logits_K[allowed].astype(np.float64) - logits_K.max()) / sampling.temperature)
    return int(rng.choice(allowed, p=chances / chances.sum()))


def continue_series(scorer: Scorer, sequences: list[Sequence], length: int) -> Iterator[np.ndarray]:
    """Each sequence's next steps, as [length, targets]. Of a longer horizon, the first lead is fed back."""
    encoding, model, size = scorer.model.encoding, scorer.model, 1 if len(sequences) == 1 else _LANES
    as_inputs = [encoding.targets.index(name) for name in encoding.features]
    if empty := [sequence.id for sequence in sequences if not len(sequence)]:
        raise UserError(f"Sequence {empty[0]} has no step to continue from. Give it one.")
    check_fits(100 * size * length * len(encoding.targets), f"length={length}", "Lower it.")
    for at in range(0, len(sequences), size):
        lanes, chunks = Lanes(scorer, size), [sequence.values for sequence in sequences[at : at + size]]
        future_BTK = np.empty((len(chunks), length, len(encoding.targets)))
        for step in range(length):
            predicted_BK = model.predict(lanes.last_outputs(chunks)).reshape(len(chunks), -1)
            future_BTK[:, step] = predicted_BK[:, : len(encoding.targets)]
            chunks = list(future_BTK[:, step : step + 1, as_inputs])
        yield from future_BTK


def continuation_tables(scorer: Scorer, sequences: list[Sequence], length: int) -> Iterator[DataFrame]:
    """As forecasts that are made at each sequence's last step, with leads from 1 to `length`."""
    futures = zip(sequences, continue_series(scorer, sequences, length), strict=True)
    encoding = scorer.model.encoding
    return tables(number_rows(one, np.array([len(one) - 1]), future, encoding, None) for one, future in futures)
