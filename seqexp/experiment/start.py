"""Begin a run or resume one: all that is checked and built before its first step."""

from __future__ import annotations

import json
from contextlib import ExitStack
from dataclasses import replace

from seqexp.backend import device
from seqexp.backend.precision import choose_precision
from seqexp.backend.process import wants_determinism
from seqexp.base import interrupts
from seqexp.base.messages import log
from seqexp.config.defaults import flatten
from seqexp.config.run_config import ABSENT, Config
from seqexp.errors import RunError, SourceFailed
from seqexp.experiment.forking import fork, reason_to_fork
from seqexp.experiment.lifecycle import Experiment, Launch, Result, ended
from seqexp.experiment.origin import check_code, command_of, pinned, placed
from seqexp.experiment.preparation import build_loop, first_weights, prepared
from seqexp.experiment.pretrained import like_language_model, refuse_other_tokens, with_vectors
from seqexp.experiment.rerun import changes_model, typed_keys
from seqexp.experiment.resume import (
    check_limits,
    code_differs,
    last_checkpoint,
    resumed_config,
    rewind,
    why_data_differs,
)
from seqexp.experiment.workers import Workers, as_chief, workers_for
from seqexp.nn.leaks import refuse_leaks
from seqexp.runs.checksums import TEXT_TAG, Checksums
from seqexp.runs.format import FORMAT, Manifest
from seqexp.runs.saved import Saved
from seqexp.tracking.claim import claim
from seqexp.tracking.provenance import provenance
from seqexp.tracking.records import DIRECTIONS_TAG
from seqexp.tracking.store import TRAINING_TAG, Store
from seqexp.training.machine import choose_scan
from seqexp.training.metrics import higher_is_better


def train(config: Config, launch: Launch) -> Result:
    """Train or resume. Raises only while no run exists: after that, the result holds the error."""
    result = None
    try:
        with interrupts.handled(), ExitStack() as stack:
            start = _resume if config.keys.resume else _begin
            workers = stack.enter_context(as_chief(launch.cluster)) if launch.cluster else None
            experiment = start(config, launch, stack, workers)
            result = experiment if isinstance(experiment, Result) else experiment.run_to_the_end()
    except KeyboardInterrupt as late:  # it was held back until the run had ended
        if result is None:
            raise
        return replace(result, error=result.error or late)
    return result


def _begin(config: Config, launch: Launch, stack: ExitStack, workers: Workers | None) -> Experiment | Result:
    config, parent = placed(pinned(config.check()), launch.overrides)
    check_code(config)
    config, workers = workers_for(config, workers)
    asked, config = config, with_vectors(config)
    if not (config.keys.rerun or launch.own_config):
        config = like_language_model(config, typed_keys(launch.overrides))
    encoding, weights = first_weights(config)
    if not config.keys.rerun or {"data.tokenizer", "data.level"} & set(typed_keys(launch.overrides)):
        # A repeat was checked when it first ran, and its tokenizer's file may be gone.
        refuse_other_tokens(config, encoding)
    tags = {TRAINING_TAG: str(FORMAT), **launch.tags} | parent | provenance(command_of(config, launch.overrides))
    tags |= {name: value for name, value in (("sweep", config.tracking.sweep), ("rerun", config.keys.rerun)) if value}
    try:
        data = stack.enter_context(prepared(config, encoding, launch.data))
    except SourceFailed as error:  # a generator's own error is a failed run, however early it comes
        run = Store(config.tracking, create=True).start(config.run_name, tags)
        run.log_parameters(config.parameters())
        return ended(run, error, {})
    unresolved = asked.differences(data.config)
    config, checksums = data.config, Checksums.of(data.dataset, data.checksums)
    store = Store(config.tracking, create=True)
    store.experiment_id()
    precision = choose_precision(config.trainer.precision, data.architecture.head_size)
    tags["scan"] = choose_scan(config.trainer.scan, data.architecture)
    loop = build_loop(config, data, precision, weights, tags["scan"], workers)
    if not config.keys.rerun or changes_model(launch.overrides):  # a stored model is repeated as it was
        refuse_leaks(loop.model)
    tags |= checksums.to_tags()
    tags |= {TEXT_TAG + name: digest for name, digest in data.dataset.text_checksums.items()}
    tags |= {"task": data.task.encoding.task, "objective": f"valid/{loop.objective.name}"}
    tags |= data.task.choices
    tags[DIRECTIONS_TAG] = json.dumps(higher_is_better(data.task, loop.model.head))
    stack.enter_context(interrupts.held())
    run = store.start(config.run_name, tags)
    run.log_parameters(config.parameters())
    try:
        stack.enter_context(claim(run))
    except RunError as error:
        return ended(run, error, {})
    manifest = Manifest(
        encoding=data.task.encoding.to_json(),
        choices=config.choices,
        checksums=checksums.values,
        index_checksums=checksums.index,
        unresolved=unresolved,
        code_folders=list(launch.code_folders),
    )
    return Experiment(config, launch, data, loop, store, run, manifest, precision, workers)


def _resume(typed: Config, launch: Launch, stack: ExitStack, workers: Workers | None) -> Experiment | Result:
    store = Store(typed.tracking)
    run_id = store.find(typed.keys.resume, "resume").id  # a registered version alone has no checkpoints
    saved = Saved.of(store.find(run_id), typed.keys.trust)
    keys = typed_keys(launch.overrides)
    config = typed if launch.own_config else resumed_config(saved, typed, keys)
    config.check()
    run = saved.run
    fork_reason = reason_to_fork(store, run)
    if not fork_reason:
        stack.enter_context(claim(run))
    checkpoint, kept = last_checkpoint(run)
    config, workers = workers_for(config, workers)
    try:
        stored = flatten(saved.config.values)
        resolved = {key: stored.get(key, ABSENT) for key in sorted(["model.hidden", *saved.manifest.unresolved])}
        if config.values["trainer"]["epochs"] != "auto":  # the user may have raised it
            resolved.pop("trainer.epochs", None)
        config = config.changed(resolved)
        data = stack.enter_context(prepared(config, saved.encoding, launch.data, sized=True))
    except SourceFailed as error:
        if saved.finished or fork_reason:  # it is as whole as it was
            raise
        return ended(run, error, {})
    checksums = Checksums.of(data.dataset, data.checksums)
    data_differs = why_data_differs(saved, checksums, bool(data.dataset.stream))
    before = checkpoint.record["machine"] if checkpoint else {}
    precision = choose_precision(config.trainer.precision, data.architecture.head_size, before.get("precision"))
    scan = choose_scan(config.trainer.scan, data.architecture)
    loop = build_loop(config, data, precision, None if checkpoint else first_weights(config)[1], scan, workers)
    if code_differs(saved, config):
        refuse_leaks(loop.model)
    if checkpoint:
        loop.restore(checkpoint)
    check_limits(saved, config, loop.progress)
    stack.enter_context(interrupts.held())
    manifest = saved.manifest
    if not data.dataset.stream:  # the same as before, unless an earlier seqexp read the data otherwise
        manifest = replace(manifest, checksums=checksums.values, index_checksums=checksums.index)
    if fork_reason:
        run, config = fork(run, loop.progress.step, config, typed, launch)
        log.info(f"Run {run_id} {fork_reason}, so it stays as it is. The new run {run.id} goes on from it.")
        stack.enter_context(claim(run))
        run.send(wait=True)
        kept, manifest = [], replace(manifest, code={})  # it has no files yet
    rewind(run, saved, config, checkpoint, kept)
    experiment = Experiment(config, launch, data, loop, store, run, manifest, precision, workers)
    experiment.kept = kept
    if data.dataset.stream and not typed.keys.replay:
        loop.start_new_sequences()
        experiment.no_longer_exact("replay=false starts new sequences")
    if data_differs:
        experiment.no_longer_exact(data_differs)
    if code_differs(saved, config):
        experiment.no_longer_exact("its code has been edited")
    if device.current().is_gpu and not wants_determinism():
        experiment.no_longer_exact("TF_DETERMINISTIC_OPS is off")
    for key, now in experiment.machine.items():
        if before.get(key, now) != now:
            experiment.no_longer_exact(f"it ran with {key}={before[key]}, and now has {key}={now}")
    log.info(f"Resuming run {run.id} from step {loop.progress.step:,}.")
    return experiment
