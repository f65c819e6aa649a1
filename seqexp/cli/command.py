"""What all commands share: the command line goes through Hydra, and whatever ends the command sets its exit status."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Callable, Sequence
from contextlib import redirect_stderr
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, TextIO, cast

from seqexp.base import garbage, interrupts
from seqexp.base.messages import log_to_terminal
from seqexp.base.overwriting import places_in, refuse_overwriting
from seqexp.base.passwords import conceal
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

_FLAG_WITH_VALUE = re.compile(r"--config-(dir|name|path)|-c[dnp]?|--cfg|--package|-p")
_SWEEP_FLAGS = {"-m", "--multirun"}
_INFO_TOPICS = ("all", "config", "defaults", "defaults-tree", "plugins", "searchpath")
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
    garbage.search_all_rarely()
    try:
        with interrupts.handled():
            _run_hydra(name, main, sweep, arguments, keys)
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
    arguments: list[str],
    keys: type,
) -> None:
    flags, overrides, config_dir = _sort(arguments)
    flags, primary = _anchored(flags)
    sweeping = bool(_SWEEP_FLAGS & set(flags)) or "hydra.mode=MULTIRUN" in overrides
    if sweeping and not sweep:
        overrides.append("hydra/sweeper=basic")  # it then runs once for each combination, as any Hydra program does
    elif sweep:
        _show_hydra_our_sweeper()
    if sweeping and sweep and any(re.match(r"hydra/sweeper=(?!seqexp$)", override) for override in overrides):
        raise UserError(_OWN_SWEEPER)  # before a launcher queues jobs that would each say so
    if _SWEEP_FLAGS & set(flags) and (shown := {"--cfg", "-c", "--info", "-i"} & set(flags)):
        raise UserError(f"{min(shown)} shows the config of one run. Leave out -m.")
    folders = prepare_folders(config_dir, overrides)
    overrides = given = for_hydra(overrides, TextKeys(keys, folders[1:]), sweeping)
    if sweeping and sweep and not {"--cfg", "-c", "--info", "-i"} & set(flags):
        # Hydra would try a group's keys on its default option, and refuse cell.forget_bias under +exp=ptb,smoke.
        given = [override for override in overrides if not _is_key_of_group(override)]
    elif name == "train" and not sweeping:  # a sweep does this for each trial
        given = with_implied(
            primary.get("--config-name", name), given, folders, primary.get("--config-path", str(CONF))
        )

    def task(config: Any, context: Any = None) -> None:
        """Hydra calls it for a job. Our sweeper calls it once, with Hydra's context."""
        from hydra.core.hydra_config import HydraConfig

        if context and sweep:
            from seqexp.sweeps.multirun import read_multirun

            with hydra_errors():
                check_search_space(config, TextKeys(keys, folders[1:]))
                multirun = read_multirun(config, context, overrides, folders)
            return sweep(multirun)
        if sweeping and sweep:
            raise UserError(_OWN_SWEEPER)
        os.chdir(folders[0])  # paths count from where the command was typed, whatever hydra.job.chdir says
        with hydra_errors():
            own = HydraConfig.get()
            invocation = invocation_of(config, own, folders, Path(own.runtime.output_dir))
        if any(re.match(r"\+*search[.=]", override) for override in invocation.overrides):
            raise UserError("A search is a sweep. Add -m.")
        refuse_overwriting([Path(own.runtime.output_dir, "result.json")], places_in(flatten(invocation.values)))
        main(from_own_file(invocation, primary) if primary else invocation)

    _call_through_hydra(name, task, flags, given)


def _call_through_hydra(name: str, task: Callable[..., None], flags: list[str], overrides: list[str]) -> None:
    """As `hydra.main` does, but an error is raised and not printed."""
    import hydra

    failures: list[Exception] = []

    def watched_task(*given: Any) -> None:
        try:
            task(*given)
        except Exception as error:
            failures.append(error)
            raise

    argv, full_error = sys.argv, os.environ.get("HYDRA_FULL_ERROR")
    sys.argv = [argv[0], *flags, *overrides]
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
        if full_error is None:
            del os.environ["HYDRA_FULL_ERROR"]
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


def _show_hydra_our_sweeper() -> None:
    """Hydra looks for plugins by listing folders, and so misses that of an editable install."""
    from hydra.core.plugins import Plugins

    from hydra_plugins.seqexp_sweeper import SeqexpSweeper

    Plugins.instance().register(SeqexpSweeper)


def _is_key_of_group(override: str) -> bool:
    group, dot, _ = override.partition("=")[0].lstrip("+~").partition(".")
    return bool(dot) and group not in ("hydra", "search", "tracking")


def _anchored(flags: list[str]) -> tuple[list[str], dict[str, str]]:
    """Hydra would count --config-path from this file. Also returns that flag and --config-name, with their values."""
    flags, primary = list(flags), {}
    for at, flag in enumerate(flags[:-1]):
        if flag in ("--config-path", "-cp"):
            primary["--config-path"] = flags[at + 1] = os.path.abspath(os.path.expanduser(flags[at + 1]))
        elif flag in ("--config-name", "-cn"):
            primary["--config-name"] = flags[at + 1]
    return flags, primary


def _sort(arguments: list[str]) -> tuple[list[str], list[str], str | None]:
    """Flags, overrides and --config-dir. Hydra takes flags only before the overrides, and people type them anywhere."""
    flags, overrides, config_dir = [], [], None
    rest = list(arguments)
    while rest:
        argument = rest.pop(0)
        if not argument.startswith("-"):
            overrides.append(argument)
            continue
        flag, equals, value = argument.partition("=")
        if _FLAG_WITH_VALUE.fullmatch(flag) and not equals:
            value = rest.pop(0) if rest else ""
        if flag in ("--info", "-i") and not equals:  # its value is optional, and must not be the first override
            equals, value = "=", rest.pop(0) if rest and rest[0] in _INFO_TOPICS else "all"
        flags += [flag, value] if equals or _FLAG_WITH_VALUE.fullmatch(flag) else [flag]
        config_dir = value if flag in ("--config-dir", "-cd") else config_dir
    return flags, overrides, config_dir
