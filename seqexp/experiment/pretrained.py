"""Start a model of text from something: from `model.vectors`, or from the language model that `init_from` names."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np

from seqexp.base.messages import log
from seqexp.config.defaults import own_targets
from seqexp.config.run_config import Config
from seqexp.data.dataset import Dataset
from seqexp.data.encoding import Encoding
from seqexp.data.sources.in_memory import is_labelled_text
from seqexp.data.sources.labelled.conll import Conll
from seqexp.data.sources.text import Text
from seqexp.data.sources.tokens import Tokens
from seqexp.data.spelling import folded
from seqexp.data.vectors import ModelVectors, WordVectors, open_vectors
from seqexp.data.vocabulary import Subwords
from seqexp.errors import UserError
from seqexp.nn.blocks import Bidirectional
from seqexp.nn.model import Model
from seqexp.runs.saved import Saved
from seqexp.tasks.language.inputs import GAIN
from seqexp.training.checkpoint import Arrays

_FURTHER_WORDS = 50_000
"""So many of a file's words are known beside those of the training texts, so that new texts find their vectors."""
_INPUT_SCALE = 1.0
"""The root mean square at which a classifier first reads its vectors. At their own, its spellings may drown them."""
_SHAPE_KEYS = ("model.hidden", "model.layers", "model.embedding", "model.cells", "model.final_norm")


def reads_labelled_text(config: Config) -> bool:
    """Whether the run is a classifier of texts, or a tagger."""
    return isinstance(config.source, Conll) or is_labelled_text(config.source)


# model.vectors


def with_vectors(config: Config) -> Config:
    """With the keys that `model.vectors` settles: the embedding's width, any tokenizer, and what is frozen."""
    name = config.model.vectors
    if not name:
        return config
    if not isinstance(config.source, Text | Conll):
        raise UserError("model.vectors is for data=text and data=conll. Leave it out.")
    vectors = open_vectors(name)
    if config.model.embedding not in (None, vectors.width):
        raise UserError(
            f"model.embedding={config.model.embedding}, and the vectors of {name} have {vectors.width} numbers. "
            "Set model.embedding=null."
        )
    changes: dict[str, Any] = {"model.vectors": vectors.name, "model.embedding": vectors.width}
    if isinstance(vectors, ModelVectors):
        if config.source.tokenizer not in (None, name, vectors.name):
            raise UserError(f"model.vectors={name} comes with its own tokenizer. Leave data.tokenizer out.")
        changes["data.tokenizer"] = vectors.name
    # Training would move the words that it meets away from all the others, which new texts are full of.
    if reads_labelled_text(config) and config.optim.frozen is None:
        changes["optim.frozen"] = ["embedding"]
        log.info("The vectors stay as they are: using optim.frozen=[embedding]. optim.frozen=[] trains them.")
    return config.changed(changes)


def with_further_words(config: Config, dataset: Dataset) -> Encoding | None:
    """The vocabulary to read labelled text with again, if a file of vectors has words that it lacks."""
    vocabulary = dataset.vocabulary
    if not (config.model.vectors and reads_labelled_text(config) and vocabulary and vocabulary.level == "word"):
        return None
    words = map(folded, WordVectors(config.model.vectors).words(_FURTHER_WORDS))
    tokens = tuple(dict.fromkeys([*vocabulary.tokens, *words]))[: config.values["data"]["max_vocabulary"]]
    return Encoding(task="", predicts="tokens", vocabulary=replace(vocabulary, tokens=tokens))


def take_vectors(model: Model, name: str) -> None:
    """Give each token that has a vector in `name` that one."""
    assert model.encoding.vocabulary
    rows = open_vectors(name).rows(model.encoding.vocabulary)
    is_found = ~np.isnan(rows[:, :1])
    if not is_found.any():
        raise UserError(f"model.vectors: {name} has none of the run's tokens. Name vectors of this language and level.")
    embedding = model.weights["embedding"]
    first = embedding.numpy()
    if GAIN in model.weights:
        scale = np.sqrt(np.nanmean(rows**2)) or 1.0
        model.weights[GAIN].assign(np.full(rows.shape[1], _INPUT_SCALE / scale, np.float32))
        first[:] = 0  # its spelling alone tells a token that has no vector
    embedding.assign(np.where(is_found, rows, first))
    log.info(f"Taken from {name}: the embedding of {is_found.sum():,} of {len(rows):,} tokens. All else is new.")


# init_from a run on text


def refuse_other_tokens(config: Config, stored: Encoding | None) -> None:
    """The weights of `init_from` mean nothing under other tokens than its `stored` ones."""
    vocabulary = stored.vocabulary if stored else None
    if vocabulary is None or not isinstance(config.source, Text | Conll | Tokens):
        return
    if name := config.source.tokenizer:
        key, given = f"data.tokenizer={name}", Subwords.load(name)
        given = given.for_documents() if vocabulary.separator else given
        is_same = isinstance(vocabulary, Subwords) and vocabulary.definition == given.definition
    else:
        level = config.values["data"].get("level", "auto")
        key = f"data.level={level}"
        # A recipe's `bpe` asks for sub-words, which any tokenizer gives.
        is_same = level in ("auto", vocabulary.level) or (level, vocabulary.level) == ("bpe", "subword")
    if not is_same:
        raise UserError(
            f"init_from={config.keys.init_from} was trained on other tokens than those of {key}. To keep its "
            "tokens, set data.tokenizer=null, and any data.level to auto. To use the new ones, leave out init_from."
        )


def like_language_model(config: Config, typed: Collection[str]) -> Config:
    """With the tokens and the layers of the language model that `init_from` names, but for the keys that were `typed`.

    Bidirectional layers stay so, where the language model has plain ones: those become their forward halves.
    """
    if not (config.keys.init_from and reads_labelled_text(config)):
        return config
    saved = Saved.open(config.keys.init_from, config.tracking, config.keys.trust, key="init_from")
    vocabulary, theirs = saved.encoding.vocabulary, saved.config
    if saved.encoding.predicts != "tokens" or vocabulary is None:
        return config
    if config.model.vectors:
        raise UserError("model.vectors and init_from each give the first embedding. Give one of the two.")
    if vocabulary.level == "id":
        raise UserError(f"init_from: {saved.name} read bare token ids, so it has no tokenizer for this text.")
    changes = {key: theirs.values["model"][key.removeprefix("model.")] for key in _SHAPE_KEYS if key not in typed}
    if "model.hidden" in typed and "model.embedding" not in typed:
        changes["model.embedding"] = theirs.model.token_width
    if theirs.model.cells and "model.layers" in changes:  # their mix may have set the depth
        changes["model.layers"] = len(theirs.model.widths)
    if "cell" in typed:
        changes.pop("model.cells", None)
    if "model.cells" in changes:
        changes["cells"] = theirs.values["cells"]
        for section in (changes["cells"] or {}).values():
            _check_is_ours(saved, "cell", section, "model.cells")
    choices = {}
    keeps_block = _option(theirs, "block") == "plain" and _option(config, "block") == "bidirectional"
    groups = ["cell"] if keeps_block else ["cell", "block"]
    if "model.cells" in typed and config.model.cells:
        groups.remove("cell")
    for group in groups:
        if group not in typed:
            _check_is_ours(saved, group, theirs.values[group], group)
            own = {key: value for key, value in config.values[group].items() if f"{group}.{key}" in typed}
            changes[group] = theirs.values[group] | own
            choices[group] = _option(theirs, group)
    if changes.get("model.cells"):
        choices["cell"] = "+".join(changes["cells"])
    return config.changed(changes, choices)


def _option(config: Config, group: str) -> str:
    return own_targets(group).get(config.values[group]["_target_"], "")


def _check_is_ours(saved: Saved, group: str, section: dict[str, Any], key: str) -> None:
    if section["_target_"] not in own_targets(group):
        raise UserError(
            f"init_from: {saved.name} has a {group} of your own ({section['_target_']}). Give it as {key}=."
        )


def take_language_model(model: Model, weights: Arrays, init_from: str) -> None:
    """Give `model` the embedding and the layers among a language model's `weights`, and say which are new."""
    first = model.get_weights()
    taken = {name: weights[name] for name in first if name in weights and not name.startswith("head/")}
    is_bidirectional = isinstance(model.architecture.blocks["layer0"], Bidirectional)
    for name, weight in taken.items():
        shape = first[name].shape
        if is_bidirectional and weight.ndim == 2 and shape == (2 * len(weight), weight.shape[1]):
            taken[name] = np.vstack([weight, np.zeros_like(weight)])  # it also reads the backward cell below it
        elif weight.shape != shape:
            raise UserError(
                f"init_from={init_from}: its weight {name} has the shape {weight.shape}, and this model's {shape}. "
                "Leave out the cell, block and model keys that shape the layers: they are taken from it."
            )
    model.set_weights(first | taken)
    log.info(f"Taken from the language model: {_parts(taken, first)}.")
    log.info(f"New: {_parts([name for name in first if name not in taken], first)}.")


def _parts(names: Collection[str], among: Collection[str]) -> str:
    """The weights, as `optim.frozen` names them: a whole layer by the layer's name alone."""
    divided = {name.partition("/")[0] for name in among if name not in names}
    parts = (name if name.partition("/")[0] in divided else name.partition("/")[0] for name in names)
    return ", ".join(dict.fromkeys(parts))
