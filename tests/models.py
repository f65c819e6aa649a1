"""Encodings and models for tests, made without data or a config."""

from seqexp.backend.runtime import tf
from seqexp.data.carry import Stateful
from seqexp.data.encoding import Encoding
from seqexp.data.scaling import Scale
from seqexp.data.vocabulary import Vocabulary
from seqexp.nn.architecture import Architecture
from seqexp.nn.blocks import Plain
from seqexp.nn.heads import Auto
from seqexp.nn.model import Model
from seqexp.nn.passes import Pass, Steps, TrainingPass
from seqexp.nn.settings import ModelSettings
from seqexp.tasks import auto
from seqexp.training.scoring import Scorer


def words(*tokens):
    return Encoding(task="next_token", predicts="tokens", vocabulary=Vocabulary(tokens, "word"))


def numbers(features, targets, horizon=0):
    scales = {"input_scale": Scale.identity(len(features)), "target_scale": Scale.identity(len(targets))}
    task = "next_step" if horizon else "regression"
    return Encoding(
        task=task, predicts="numbers", features=tuple(features), targets=tuple(targets), horizon=horizon, **scales
    )


def classes(features, names):
    scale = Scale.identity(len(features))
    return Encoding(
        task="classification", predicts="classes", features=tuple(features), input_scale=scale, classes=tuple(names)
    )


def task_of(encoding):
    return auto.Auto().with_encoding(encoding)


def model_of(cell, encoding, learned=False, block=Plain, head=Auto, **settings):
    inputs = task_of(encoding).inputs
    return Model(Architecture(ModelSettings(**settings), cell, encoding, learned, block, head, inputs))


def scorer_of(model, carry=None, window=8, size=4, **options):
    return Scorer(model, task_of(model.encoding), carry or Stateful(), window, size, **options)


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
