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
from seqexp.errors import UserError
from seqexp.nn.heads.tokens import perplexity
from seqexp.nn.model import Model
from seqexp.nn.settings import ModelSettings
from seqexp.training.optim import SGD
from seqexp.training.scoring import Scorer
from seqexp.training.step import TrainStep

CACHE_SIZE = 2_000
SHARPNESSES = np.geomspace(0.03, 2, 10)
"""The factor on the similarity of two hidden states: the paper's theta."""
DECAYS = np.array([0, 0.6])
"""A cached step's weight falls with this power of its age, once it is older than about a sentence."""
SENTENCE = 30
CACHE_WEIGHTS = np.linspace(0, 0.5, 26)
"""The cache's weight in the mixture: the paper's lambda."""
DYNAMIC_WINDOW = 20
DYNAMIC_LEARNING_RATES = (0.0, 0.003, 0.01, 0.03, 0.1, 0.3)
DYNAMIC_TUNING_TOKENS = 20_000


class Adapted(NamedTuple):
    """The score of a model that adapts, and the settings that validation chose."""

    loss: float
    """Nats a token."""
    settings: dict[str, float]


def adapted_metrics(method: str, scorer: Scorer, valid: list[Sequence], scored: list[Sequence]) -> dict[str, float]:
    """The loss and perplexity of `method`, under names of their own: they do not compare with plain ones."""
    texts = (_as_one_text(split, scorer) for split in (valid, scored))
    loss, settings = {"cache": neural_cache, "dynamic": dynamic_evaluation}[method](scorer, *texts)
    log.info(f"Chosen on the validation text: {', '.join(f'{name} {value:.3g}' for name, value in settings.items())}.")
    return {f"loss_{method}": loss, f"perplexity_{method}": perplexity(loss)}


def _as_one_text(split: list[Sequence], scorer: Scorer) -> Sequence:
    """Documents end to end. The state still resets at each separator, and what was adapted goes on."""
    if len(split) == 1:
        return split[0]
    vocabulary = scorer.task.encoding.vocabulary
    assert vocabulary
    if not vocabulary.separator or any((text.values[[0, -1]] != vocabulary.edge).any() for text in split):
        raise UserError("adapt needs one text, or documents with a separator token between them. Leave it out.")
    return Sequence("", np.concatenate([split[0].values[:1], *(text.values[1:] for text in split)]))


def neural_cache(scorer: Scorer, valid: Sequence, text: Sequence) -> Adapted:
    """Mix in the tokens that followed similar hidden states a short while ago (Grave et al., 2017)."""

    def losses(sequence: Sequence, sharpnesses: np.ndarray, decays: np.ndarray, weights: np.ndarray) -> np.ndarray:
        total = np.zeros((len(sharpnesses), len(weights)))
        for model_N, cached_SN in cache_probabilities(scorer, sequence, sharpnesses, decays):
            mixed = (1 - weights[:, None]) * model_N + weights[:, None] * cached_SN[:, None]
            total -= np.log(np.maximum(mixed, np.finfo(float).tiny)).sum(-1)
        return total / (len(sequence) - 1)

    sharpnesses, decays = (axis.ravel() for axis in np.meshgrid(SHARPNESSES, DECAYS))
    tuning = losses(valid, sharpnesses, decays, CACHE_WEIGHTS)
    row, column = np.unravel_index(tuning.argmin(), tuning.shape)
    chosen = {"sharpness": sharpnesses[[row]], "decay": decays[[row]], "weight": CACHE_WEIGHTS[[column]]}
    return Adapted(losses(text, *chosen.values()).item(), {name: value.item() for name, value in chosen.items()})


def cache_probabilities(
    scorer: Scorer, text: Sequence, sharpnesses: np.ndarray, decays: np.ndarray | float = 0.0
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """By window: each target's probability under the model, and under the cache at each sharpness and its decay."""
    settings = np.array(np.broadcast_arrays(sharpnesses, decays), np.float32).T
    scorer = replace(scorer, size=1, lanes=1)
    model = scorer.model
    keys, tokens = np.zeros((0, model.head.inputs), np.float32), np.zeros(0, np.int32)
    for (window, _), unrolled in scorer.passes(scorer.batches([text]), gates=False):
        assert window.targets is not None
        hidden, targets = unrolled.hidden.numpy()[window.valid], window.targets[window.valid]
        log_probabilities = tf.nn.log_softmax(model.outputs(unrolled)).numpy()[: len(targets), 0]
        model_N = np.exp(log_probabilities[np.arange(len(targets)), targets].astype(float))
        keys, tokens = np.vstack([keys[-CACHE_SIZE:], hidden]), np.hstack([tokens[-CACHE_SIZE:], targets])
        age = np.arange(len(keys) - len(hidden), len(keys))[:, None] - np.arange(len(keys))
        similarity = np.where((age > 0) & (age <= CACHE_SIZE), hidden @ keys.T, np.float32(-1e30))
        similarity -= similarity.max(1, keepdims=True)
        same = (targets[:, None] == tokens).astype(np.float32)
        log_age = np.log1p(np.maximum(age, 0) / SENTENCE, dtype=np.float32)
        weights = (np.exp(sharpness * similarity - decay * log_age) for sharpness, decay in settings)
        cached = np.array([np.einsum("nk,nk->n", weight, same) / weight.sum(1) for weight in weights])
        yield model_N, np.where(age[:, 0] > 0, cached, model_N)  # the first token has nothing to recall


def dynamic_evaluation(scorer: Scorer, valid: Sequence, text: Sequence) -> Adapted:
    """Take a step of SGD on each window after scoring it (Mikolov et al., 2010)."""
    loss = dynamic_loss(scorer)
    best_loss, best_rate = math.inf, 0.0
    for learning_rate in DYNAMIC_LEARNING_RATES:
        tuning_loss = loss(valid.values[: DYNAMIC_TUNING_TOKENS + 1], learning_rate)
        if not tuning_loss < best_loss:  # the loss falls with the learning rate, and then rises
            break
        best_loss, best_rate = tuning_loss, learning_rate
    return Adapted(loss(text.values, best_rate), {"learning rate": best_rate})


def dynamic_loss(scorer: Scorer) -> Callable[[np.ndarray, float], float]:
    """(tokens, learning rate) → the mean loss. It learns on a copy without dropout, made afresh at each call."""
    trained, task = scorer.model, scorer.task
    model = Model(trained.architecture)
    step = TrainStep(model, SGD(lr=1.0, clip=None), settings=ModelSettings())
    setting = task.carry_setting(scorer.window)

    def loss(tokens: np.ndarray, learning_rate: float) -> float:
        model.set_weights(trained.get_weights())
        state, total = model.initial_state(1), 0.0
        for window in task.encoded(lockstep([task.steps(Sequence("", tokens), 0)], 1, DYNAMIC_WINDOW)):
            state, sums, _ = step(Batch(window, scorer.carry.resets(window, setting)), state, 0, learning_rate)
            total += float(sums["loss"])
        return total / (len(tokens) - 1)

    return loss
