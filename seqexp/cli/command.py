"""What all commands share: the command line goes through Hydra, and whatever ends the command sets its exit status."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Callable, Sequence
from contextlib import redirect_stderr
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, TextIO, cast

from seqexp.base import interrupts
from seqexp.base.messages import log_to_terminal
from seqexp.base.overwriting import places_in, refuse_overwriting
from seqexp.base.passwords import conceal
from seqexp.cli.arguments import Arguments, parse
from seqexp.config.composing import from_own_file, hydra_errors, invocation_of, prepare_folders, with_implied
from seqexp.config.defaults import CONF, flatten
from seqexp.config.environment import check_search_space
from seqexp.config.invocation import Invocation
from seqexp.config.overrides import for_hydra
from seqexp.config.run_config import RunKeys
from seqexp.config.text_keys import TextKeys
from seqexp.errors import RunError, UserError, traceback_of

if TYPE_CHECKING:
    from seqexp.sweeps.multirun import Multirun

_OWN_SWEEPER = "hydra/sweeper: train has its own sweeper, for grids and searches. Leave the key out."


def run_command(
    name: str,
    main: Callable[[Invocation], None],
    help_text: str | None,
    arguments: Sequence[str] | None = None,
    sweep: Callable[[Multirun], None] | None = None,
    keys: type = RunKeys,
) -> NoReturn:
    """Compose conf/`name`.yaml with the command line, call `main` (with -m, `sweep`), and exit with its status.

    `keys` is the dataclass of the command's own keys. Those that it annotates as text are taken as typed.
    """
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    if {"-h", "--help"} & set(arguments):
        print((help_text or "").strip())
        sys.exit(0)
    log_to_terminal()
    try:
        with interrupts.handled():
            _run_hydra(name, main, sweep, parse(arguments), keys)
    except (Exception, KeyboardInterrupt) as error:
        sys.exit(report(error))
    sys.exit(0)


def report(error: BaseException) -> int:
    """Tell the user what ended the command. Returns its exit status."""
    if isinstance(error, KeyboardInterrupt):
        print("Interrupted.", file=sys.stderr)
        return getattr(error, "status", 130)
    print(conceal(traceback_of(error)), end="", file=sys.stderr)
    if not isinstance(error, UserError | RunError):
        return 1
    print(f"error: {conceal(str(error))}", file=sys.stderr)
    return error.status


def _run_hydra(
    name: str,
    main: Callable[[Invocation], None],
    sweep: Callable[[Multirun], None] | None,
    arguments: Arguments,
    keys: type,
) -> None:
    folders = prepare_folders(arguments.config_dir)
    text_keys = TextKeys(keys, folders[1:])
    overrides = for_hydra(arguments.overrides, text_keys, arguments.multirun)

    def job(config: Any) -> None:
        from hydra.core.hydra_config import HydraConfig

        os.chdir(folders[0])  # paths count from where the command was typed, whatever hydra.job.chdir says
        with hydra_errors():
            hydra_config = HydraConfig.get()
            output = Path(hydra_config.runtime.output_dir)
            invocation = invocation_of(config, hydra_config, folders, output)
        if any(re.match(r"\+*search[.=]", override) for override in invocation.overrides):
            raise UserError("A search is a sweep. Add -m.")
        refuse_overwriting([output / "result.json"], places_in(flatten(invocation.values)))
        main(_from_file(invocation, arguments.primary) if arguments.primary else invocation)

    def whole_sweep(config: Any, context: Any = None) -> None:
        """Our sweeper calls it once, with Hydra's context. Any other would call it for each job, without."""
        from seqexp.sweeps.multirun import read_multirun

        if not (context and sweep):
            raise UserError(_OWN_SWEEPER)
        with hydra_errors():
            check_search_space(config, text_keys)
            multirun = read_multirun(config, context, overrides, folders)
        sweep(multirun)

    if sweep:
        _register_sweeper()
    task: Callable[..., None] = job
    given = overrides
    if sweep and arguments.multirun:
        if any(re.match(r"hydra/sweeper=(?!seqexp$)", override) for override in overrides):
            raise UserError(_OWN_SWEEPER)  # before a launcher queues jobs that would each say so
        task = whole_sweep
        if not any(flag.startswith(("--cfg", "--info", "-i")) for flag in arguments.flags):
            # Hydra would try a group's keys on its default option, and refuse cell.forget_bias under +exp=ptb,smoke.
            given = [override for override in overrides if not _is_key_of_group(override)]
    elif arguments.multirun:
        given = [*overrides, "hydra/sweeper=basic"]  # a job for each combination, as in any Hydra program
    elif name == "train":  # a sweep does this for each trial
        primary = {"--config-name": name, "--config-path": str(CONF)} | arguments.primary
        given = with_implied(primary["--config-name"], overrides, folders, primary["--config-path"])
    _call_through_hydra(name, task, [*given, *arguments.flags])


def _call_through_hydra(name: str, task: Callable[..., None], arguments: list[str]) -> None:
    """As `hydra.main` does, but an error is raised and not printed."""
    import hydra

    failures: list[Exception] = []

    def watched_task(*given: Any) -> None:
        try:
            task(*given)
        except Exception as error:
            failures.append(error)
            raise

    argv = sys.argv
    sys.argv = [argv[0], *arguments]
    os.environ["HYDRA_FULL_ERROR"] = "1"  # or Hydra reports errors itself, and exits with 1
    try:
        with hydra_errors(), redirect_stderr(cast(TextIO, _WithoutOverrides(sys.stderr))):
            try:
                hydra.main(str(CONF), name, version_base="1.3")(watched_task)()
            except Exception:
                if not failures:  # the task's own error is none of Hydra's, whatever its class
                    raise
    finally:
        sys.argv = argv
    if failures:
        raise failures[0]


class _WithoutOverrides:
    """Standard error, less the line in which Hydra lists a failed job's overrides. They may hold a password."""

    def __init__(self, stream: TextIO) -> None:
        self.stream = stream

    def write(self, text: str) -> int:
        return len(text) if text.startswith("Error executing job with overrides") else self.stream.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)


def _register_sweeper() -> None:
    """Hydra looks for plugins by listing folders, and so misses that of an editable install."""
    from hydra.core.plugins import Plugins

    from hydra_plugins.seqexp_sweeper import SeqexpSweeper

    Plugins.instance().register(SeqexpSweeper)


def _is_key_of_group(override: str) -> bool:
    group, dot, _ = override.partition("=")[0].lstrip("+~").partition(".")
    return bool(dot) and group not in ("hydra", "search", "tracking")


def _from_file(invocation: Invocation, flags: dict[str, str]) -> Invocation:
    """The invocation of a config that --config-path named. One without a defaults list may be an earlier release's."""
    from seqexp.runs import migrate

    named = from_own_file(invocation, flags)
    if invocation.choices:
        return named
    values, choices = migrate.config_file(named.values, named.choices)
    return replace(named, values=values, choices=choices)
