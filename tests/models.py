"""Encodings and models for tests, made without data or a config."""

from seqexp.backend.runtime import tf
from seqexp.data.encoding_kinds import ClassEncoding, ForecastEncoding, NumberEncoding, TextEncoding
from seqexp.data.scaling import Scale
from seqexp.data.vocabulary import Vocabulary
from seqexp.nn.architecture import Architecture
from seqexp.nn.blocks import Plain
from seqexp.nn.heads import Auto
from seqexp.nn.model import Model
from seqexp.nn.passes import Pass, Steps, TrainingPass
from seqexp.nn.settings import ModelSettings


def words(*tokens):
    return TextEncoding(task="next_token", vocabulary=Vocabulary(tokens, "word"))


def numbers(features, targets, horizon=0):
    scales = {"input_scale": Scale.identity(len(features)), "target_scale": Scale.identity(len(targets))}
    kind, task = (ForecastEncoding, "forecast") if horizon else (NumberEncoding, "regression")
    return kind(task=task, features=tuple(features), targets=tuple(targets), horizon=horizon, **scales)


def classes(features, names):
    scale = Scale.identity(len(features))
    return ClassEncoding(task="classification", features=tuple(features), input_scale=scale, classes=tuple(names))


def model_of(cell, encoding, learned=False, block=Plain, head=Auto, **settings):
    return Model(Architecture(ModelSettings(**settings), cell, encoding, learned, block, head))


def steps_of(batch):
    return Steps(*map(tf.constant, (batch.window.inputs, batch.window.valid, batch.resets)))


def plain_unroll(model, batch):
    """By the plain scan, which TensorFlow differentiates itself."""
    return model.unroll(model.begin(Pass, steps_of(batch), model.initial_state(batch.resets.shape[1])))


def training_pass(model, steps, state, tape, seed=(0, 0), scan="xla"):
    seeds = tf.constant(seed, tf.int64)
    return model.begin(
        TrainingPass, steps, state, tape=tape, seed=seeds, settings=model.architecture.settings, native=scan == "native"
    )
