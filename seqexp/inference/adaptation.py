"""Score a language model while it adapts to the text. Each token is scored before anything is learned from it.

The settings are chosen on validation text, never on the text that is scored.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from seqexp.backend.runtime import tf
from seqexp.base.messages import log
from seqexp.data.batching.lanes import lockstep
from seqexp.data.dataset import Sequence
from seqexp.data.window import Batch
from seqexp.nn.heads.tokens import perplexity
from seqexp.nn.model import Model
from seqexp.nn.settings import ModelSettings
from seqexp.training.optim import SGD
from seqexp.training.scoring import Scorer
from seqexp.training.step import TrainStep

CACHE_SIZE = 2_000
SHARPNESSES = np.geomspace(0.03, 2, 10)
FADINGS = np.array([0, 0.6])
"""A cached step's weight falls with this power of its age, once it is older than about a sentence."""
SENTENCE = 30
CACHE_SHARES = np.linspace(0, 0.5, 26)
DYNAMIC_WINDOW = 20
DYNAMIC_RATES = (0.0, 0.003, 0.01, 0.03, 0.1, 0.3)
DYNAMIC_TUNING_TOKENS = 20_000


class Adapted(NamedTuple):
    """The score of a model that adapts, and the settings that validation chose."""

    loss: float
    """Nats a token."""
    settings: dict[str, float]


def adapted_metrics(method: str, scorer: Scorer, valid: Sequence, text: Sequence) -> dict[str, float]:
    """The loss and perplexity of `method`, under names of their own: they do not compare with plain ones."""
    loss, settings = {"cache": neural_cache, "dynamic": dynamic_evaluation}[method](scorer, valid, text)
    log.info(f"Chosen on the validation text: {', '.join(f'{name} {value:.3g}' for name, value in settings.items())}.")
    return {f"loss_{method}": loss, f"perplexity_{method}": perplexity(loss)}


def neural_cache(scorer: Scorer, valid: Sequence, text: Sequence) -> Adapted:
    """Mix in the tokens that followed similar hidden states a short while ago (Grave et al., 2017)."""

    def losses(sequence: Sequence, sharpnesses: np.ndarray, fadings: np.ndarray, shares: np.ndarray) -> np.ndarray:
        total = np.zeros((len(sharpnesses), len(shares)))
        for own_N, cached_SN in cache_chances(scorer, sequence, sharpnesses, fadings):
            mixed = (1 - shares[:, None]) * own_N + shares[:, None] * cached_SN[:, None]
            total -= np.log(np.maximum(mixed, np.finfo(float).tiny)).sum(-1)
        return total / (len(sequence) - 1)

    sharpnesses, fadings = (axis.ravel() for axis in np.meshgrid(SHARPNESSES, FADINGS))
    tuning = losses(valid, sharpnesses, fadings, CACHE_SHARES)
    row, column = np.unravel_index(tuning.argmin(), tuning.shape)
    chosen = {"sharpness": sharpnesses[[row]], "fading": fadings[[row]], "share": CACHE_SHARES[[column]]}
    return Adapted(losses(text, *chosen.values()).item(), {name: value.item() for name, value in chosen.items()})


def cache_chances(
    scorer: Scorer, text: Sequence, sharpnesses: np.ndarray, fadings: np.ndarray | float = 0.0
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Window by window: each target's chance under the model, and under the cache at each sharpness and its fading."""
    settings = np.array(np.broadcast_arrays(sharpnesses, fadings), np.float32).T
    model, scorer = scorer.model, replace(scorer, size=1, lanes=1)
    keys, tokens = np.zeros((0, model.head.inputs), np.float32), np.zeros(0, np.int32)
    for (window, _), unrolled in scorer.passes(scorer.batches([text])):
        assert window.targets is not None
        hidden, targets = unrolled.hidden.numpy()[window.valid], window.targets[window.valid]
        log_chances = tf.nn.log_softmax(model.outputs(unrolled)).numpy()[: len(targets), 0]
        own = np.exp(log_chances[np.arange(len(targets)), targets].astype(float))
        keys, tokens = np.vstack([keys[-CACHE_SIZE:], hidden]), np.hstack([tokens[-CACHE_SIZE:], targets])
        age = np.arange(len(keys) - len(hidden), len(keys))[:, None] - np.arange(len(keys))
        likeness = np.where((age > 0) & (age <= CACHE_SIZE), hidden @ keys.T, np.float32(-1e30))
        likeness -= likeness.max(1, keepdims=True)
        same = (targets[:, None] == tokens).astype(np.float32)
        oldness = np.log1p(np.maximum(age, 0) / SENTENCE, dtype=np.float32)
        weights = (np.exp(sharpness * likeness - fading * oldness) for sharpness, fading in settings)
        cached = np.array([np.einsum("nk,nk->n", weight, same) / weight.sum(1) for weight in weights])
        yield own, np.where(age[:, 0] > 0, cached, own)  # the first token has nothing to recall


def dynamic_evaluation(scorer: Scorer, valid: Sequence, text: Sequence) -> Adapted:
    """Take a step of SGD on each window after scoring it (Mikolov et al., 2010)."""
    loss, tuning = dynamic_loss(scorer), valid.values[: DYNAMIC_TUNING_TOKENS + 1]
    best, rate = math.inf, 0.0
    for candidate in DYNAMIC_RATES:
        found = loss(tuning, candidate)
        if not found < best:  # the loss falls with the rate, and then rises
            break
        best, rate = found, candidate
    return Adapted(loss(text.values, rate), {"rate": rate})


def dynamic_loss(scorer: Scorer) -> Callable[[np.ndarray, float], float]:
    """(tokens, rate) → the mean loss. It learns on a copy without dropout, which starts afresh at each call."""
    trained, task = scorer.model, scorer.task
    model = Model(trained.architecture)
    step, setting = (
        TrainStep(model, SGD(lr=1.0, clip=None), settings=ModelSettings()),
        task.carry_setting(scorer.window),
    )

    def loss(tokens: np.ndarray, rate: float) -> float:
        model.set_weights(trained.get_weights())
        state, total = model.initial_state(1), 0.0
        for window in task.encoded(lockstep([task.steps(Sequence("", tokens), 0)], 1, DYNAMIC_WINDOW)):
            state, sums, _ = step(Batch(window, scorer.carry.resets(window, setting)), state, 0, rate)
            total += float(sums["loss"])
        return total / (len(tokens) - 1)

    return loss
