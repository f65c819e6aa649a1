"""Continue a text or a series, by feeding the model its own output."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from seqexp.base.bounds import Count, NonNegative, Whole
from seqexp.base.messages import log
from seqexp.data.dataset import Sequence
from seqexp.data.limits import check_fits
from seqexp.data.sources.text import Line
from seqexp.data.vocabulary import Vocabulary
from seqexp.errors import RunError, UserError
from seqexp.inference.predictions import tables
from seqexp.inference.stream import Lanes
from seqexp.tasks.numbers import number_rows
from seqexp.training.scoring import Scorer

if TYPE_CHECKING:
    from pandas import DataFrame

_LANES = 64


@dataclass(frozen=True, kw_only=True)
class Sampling:
    """How much to generate, and how tokens are drawn.

    Args:
        length: Number of tokens or steps to generate.
        temperature: Sampling temperature. 0 is greedy decoding.
        top_k: Sample only from this many most likely tokens.
        seed: Random seed for sampling.
    """

    length: Count = 100
    temperature: NonNegative = 1.0
    top_k: Count | None = None
    seed: Whole = 0


def continue_text(scorer: Scorer, vocabulary: Vocabulary, prompt: Any, sampling: Sampling) -> str:
    """The text that follows `prompt`."""
    if not isinstance(prompt, str):
        raise UserError("This run reads text. Give the prompt as a string.")
    line = Line.of(1, prompt, vocabulary)
    if unknown := sorted({line.tokens[at] for at in np.flatnonzero(line.values == vocabulary.unknown)}):
        log.warning(f"The vocabulary lacks {', '.join(map(repr, unknown[:10]))} of the prompt: read as <unk>.")
    start = line.values if vocabulary.edge is None else line.values[:-1]
    if not len(start):
        raise UserError("This run has no token that begins a text. Give a prompt of at least one id.")
    steps = _free_run(scorer, [start], 1, sampling)
    return vocabulary.decode(np.concatenate([tokens_B for _, tokens_B in steps]), after=start)


def _free_run(
    scorer: Scorer, starts: list[np.ndarray], size: int, sampling: Sampling
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """At each step after up to `size` starts: the head's [B,K] outputs, and the next inputs that are made of them."""
    lanes = Lanes(scorer, size)
    sample = partial(draw, sampling=sampling, rng=np.random.default_rng(sampling.seed))
    chunks = starts
    for _ in range(sampling.length):
        outputs_BK = lanes.last_outputs(chunks)
        inputs = scorer.task.next_inputs(scorer.model.head, outputs_BK, sample)
        yield outputs_BK, inputs
        chunks = list(inputs[:, None])


def draw(logits_K: np.ndarray, sampling: Sampling, rng: np.random.Generator) -> int:
    """Draw the next token."""
    if not np.isfinite(logits_K.max()):
        raise RunError("The model's outputs are not finite, so no token can be drawn. Use a run that did not diverge.")
    if not sampling.temperature:
        return int(logits_K.argmax())
    if not sampling.top_k:
        return _draw_index(logits_K, sampling.temperature, rng)
    count = min(sampling.top_k, len(logits_K))
    candidates = np.flatnonzero(logits_K >= np.partition(logits_K, -count)[-count])
    allowed = candidates[np.argsort(-logits_K[candidates], kind="stable")[:count]]
    return int(allowed[_draw_index(logits_K[allowed], sampling.temperature, rng)])


def _draw_index(logits_K: np.ndarray, temperature: float, rng: np.random.Generator) -> int:
    """As `rng.choice` of the softmax, whose checks take longer than the draw."""
    with np.errstate(over="ignore"):  # a temperature near 0 is greedy too
        cumulative_K = np.exp((logits_K.astype(np.float64) - logits_K.max()) / temperature).cumsum()
    return int(cumulative_K.searchsorted(rng.random() * cumulative_K[-1], "right"))


def continue_series(scorer: Scorer, sequences: list[Sequence], length: int) -> Iterator[np.ndarray]:
    """Each sequence's next steps, as [length, targets]. They are its predictions for the first lead."""
    targets = len(scorer.task.encoding.targets)
    size = 1 if len(sequences) == 1 else _LANES
    if empty := [sequence.id for sequence in sequences if not len(sequence)]:
        raise UserError(f"Sequence {empty[0]} has no step to continue from. Give it one.")
    check_fits(100 * size * length * targets, f"length={length}", "Lower it.")
    for at in range(0, len(sequences), size):
        starts = [sequence.values for sequence in sequences[at : at + size]]
        future_BTK = np.empty((len(starts), length, targets))
        for step, (outputs_BK, _) in enumerate(_free_run(scorer, starts, size, Sampling(length=length))):
            predicted = scorer.task.predict(scorer.model.head, outputs_BK)
            future_BTK[:, step] = predicted.reshape(len(starts), -1)[:, :targets]
        yield from future_BTK


def continuation_tables(scorer: Scorer, sequences: list[Sequence], length: int) -> Iterator[DataFrame]:
    """As forecasts that are made at each sequence's last step, with leads from 1 to `length`."""
    futures = zip(sequences, continue_series(scorer, sequences, length), strict=True)
    return tables(
        number_rows(scorer.task.encoding, sequence, np.array([len(sequence) - 1]), future)
        for sequence, future in futures
    )
