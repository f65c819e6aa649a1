"""What all commands share: Hydra, `result.json`, and the way errors end."""

from __future__ import annotations

import json
import math
import os
import re
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from seqexp import interrupts, terminal
from seqexp.errors import RunError, UserError
from seqexp.messages import log
from seqexp.overrides import protect
from seqexp.tracking.settings import redact

if TYPE_CHECKING:
    from seqexp.sweeps.multirun import Multirun

_FLAGS_WITH_VALUE = {
    "--config-dir",
    "-cd",
    "--config-name",
    "-cn",
    "--config-path",
    "-cp",
    "--cfg",
    "-c",
    "--package",
    "-p",
}


@dataclass(frozen=True)
class Invocation:
    """A composed config, as plain values."""

    values: dict[str, Any]
    choices: dict[str, str]
    """The option of each config group."""
    overrides: tuple[str, ...]
    """As Hydra got them."""
    code_folders: tuple[str, ...]
    output: Path | None = None
    """Hydra's output folder."""

    def write_result(self, result: dict[str, Any]) -> None:
        assert self.output
        write_result(self.output, result)


def run_command(
    name: str,
    main: Callable[[Invocation], None],
    help_text: str | None,
    arguments: Sequence[str] | None = None,
    sweep: Callable[[Multirun], None] | None = None,
) -> NoReturn:
    """Compose conf/`name`.yaml with the command line, call `main` (with -m, `sweep`), and exit with its status."""
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    if {"-h", "--help"} & set(arguments):
        print((help_text or "").strip())
        sys.exit(0)
    terminal.speak()
    try:
        with interrupts.handled():
            _run_hydra(name, main, sweep, arguments)
    except (Exception, KeyboardInterrupt) as error:
        sys.exit(report(error))
    sys.exit(0)


def report(error: BaseException) -> int:
    """Tell the user what ended the command. Returns its exit status."""
    if isinstance(error, KeyboardInterrupt):
        print("Interrupted.", file=sys.stderr)
        return getattr(error, "status", 130)
    ours = isinstance(error, UserError | RunError)
    if shown := (error.__cause__ if isinstance(error, RunError) else None if ours else error):
        print(redact("".join(traceback.format_exception(shown))), end="", file=sys.stderr)
    if ours:
        print(f"error: {redact(str(error))}", file=sys.stderr)
    return getattr(error, "status", 1) if ours else 1


def compose(name: str, overrides: Sequence[str], config_dir: str | None = None) -> Invocation:
    """What the command `name` would get for these overrides, for use from Python. It writes nothing."""
    import hydra
    from hydra.core.global_hydra import GlobalHydra

    from seqexp.components import CONF

    folders = _prepare_folders(config_dir)
    search = [f"hydra.searchpath=[{json.dumps(f'file://{folders[-1]}', ensure_ascii=False)}]"] if config_dir else []
    theirs = GlobalHydra.instance().hydra  # the caller may be a Hydra application too
    GlobalHydra.instance().clear()
    try:
        with _hydra_errors(), hydra.initialize_config_dir(str(CONF), version_base="1.3"):
            config = hydra.compose(name, [*map(protect, overrides), *search], return_hydra_config=True)
            return _invocation(config, config.hydra, folders)
    finally:
        GlobalHydra.instance().hydra = theirs


def write_result(folder: Path, result: dict[str, Any]) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "result.json").write_text(json.dumps(_finite(result), indent=2) + "\n")
    except OSError as error:
        raise RunError(f"Cannot write {folder / 'result.json'}: {error.strerror}.") from None


def _run_hydra(
    name: str, main: Callable[[Invocation], None], sweep: Callable[[Multirun], None] | None, arguments: list[str]
) -> None:
    import hydra
    from hydra.core.hydra_config import HydraConfig

    from seqexp.components import CONF

    flags, overrides, config_dir = _sort(arguments)
    sweeping = bool({"-m", "--multirun"} & set(flags)) or "hydra.mode=MULTIRUN" in overrides
    if sweeping and not sweep:
        overrides.append("hydra/sweeper=basic")  # it then runs once for each combination, as any Hydra program does
    elif sweeping:
        _show_hydra_our_sweeper()
    folders = _prepare_folders(config_dir)
    overrides = given = [protect(override, sweeping) for override in overrides]
    if sweeping and sweep and not {"--cfg", "-c"} & set(flags):
        # Hydra would try a group's keys on its default option, and refuse cell.forget_bias under +exp=ptb,smoke.
        given = [override for override in overrides if not _is_key_of_group(override)]

    def task(config: Any, loader: Any = None) -> None:
        """Hydra calls it for a job. Our sweeper calls it once, with Hydra's loader."""
        if loader and sweep:
            with _hydra_errors():
                multirun = _multirun(config, loader, overrides, folders)
            return sweep(multirun)
        if sweeping and sweep:
            raise UserError("hydra/sweeper: train has its own sweeper, for grids and searches. Leave the key out.")
        os.chdir(folders[0])  # paths count from where the command was typed, whatever hydra.job.chdir says
        with _hydra_errors():
            own = HydraConfig.get()
            invocation = _invocation(config, own, folders, Path(own.runtime.output_dir))
        if any(re.match(r"\+*search[.=]", override) for override in invocation.overrides):
            raise UserError("A search is a sweep. Add -m.")
        main(invocation)

    failures: list[Exception] = []

    def quiet_task(*given: Any) -> None:
        try:
            task(*given)
        except Exception as error:  # on seeing it, Hydra would print "Error executing job" and every override
            failures.append(error)

    argv, full_error = sys.argv, os.environ.get("HYDRA_FULL_ERROR")
    sys.argv = [argv[0], *flags, *given]
    os.environ["HYDRA_FULL_ERROR"] = "1"  # or Hydra reports errors itself, and exits with 1
    try:
        with _hydra_errors():
            hydra.main(str(CONF), name, version_base="1.3")(quiet_task)()
    finally:
        sys.argv = argv
        if full_error is None:
            del os.environ["HYDRA_FULL_ERROR"]
    if failures:
        raise failures[0]


def _show_hydra_our_sweeper() -> None:
    """Hydra looks for plugins by listing folders, and so misses that of an editable install."""
    from hydra.core.plugins import Plugins

    from hydra_plugins.seqexp_sweeper import SeqexpSweeper

    Plugins.instance().register(SeqexpSweeper)


def _is_key_of_group(override: str) -> bool:
    group, dot, _ = override.partition("=")[0].lstrip("+~").partition(".")
    return bool(dot) and group not in ("hydra", "search", "tracking")


def _multirun(master: Any, loader: Any, overrides: Sequence[str], folders: tuple[str, ...]) -> Multirun:
    from omegaconf import OmegaConf

    from seqexp.components import typed
    from seqexp.config import Config
    from seqexp.sweeps.multirun import Multirun
    from seqexp.sweeps.space import SearchSettings, Space

    def compose_trial(trial_overrides: Sequence[str]) -> Config:
        from hydra.core.hydra_config import HydraConfig

        with _hydra_errors():
            config = loader.load_sweep_config(master, list(trial_overrides))
            before = HydraConfig.instance().cfg
            HydraConfig.instance().set_config(config)  # for ${hydra:runtime.cwd} and its like
            try:
                invocation = _invocation(config, config.hydra, folders)
            finally:
                HydraConfig.instance().cfg = before
        return Config(invocation.values, invocation.choices)

    def plain(node: Any) -> Any:
        return OmegaConf.to_container(node, resolve=True)

    search = typed(SearchSettings, plain(master.search), "search")
    own = [override for override in overrides if not re.match(r"[+~]*hydra[./]", override)]
    return Multirun(
        name=None if master.tracking.sweep is None else str(master.tracking.sweep),
        space=Space.read(own, search.space, loader),
        search=search,
        launcher=plain(master.hydra.launcher),
        compose=compose_trial,
        code_folders=folders,
        output=Path(str(master.hydra.sweep.dir)).absolute(),
    )


def _sort(arguments: list[str]) -> tuple[list[str], list[str], str | None]:
    """Flags, overrides and --config-dir. Hydra takes flags only before the overrides, and people type them anywhere."""
    flags, overrides, config_dir = [], [], None
    rest = iter(arguments)
    for argument in rest:
        if not argument.startswith("-"):
            overrides.append(argument)
            continue
        flag, equals, value = argument.partition("=")
        if flag in _FLAGS_WITH_VALUE and not equals:
            value = next(rest, "")
        flags += [flag, value] if equals or flag in _FLAGS_WITH_VALUE else [flag]
        config_dir = value if flag in ("--config-dir", "-cd") else config_dir
    return flags, overrides, config_dir


def _prepare_folders(config_dir: str | None) -> tuple[str, ...]:
    from seqexp.components import CONF, find_modules_in

    folders = [os.getcwd()]
    if config_dir:
        theirs = Path(config_dir).resolve()
        if not theirs.is_dir():
            raise UserError(f"--config-dir {config_dir}: there is no such folder.")
        for ours in CONF.rglob("*.yaml") if theirs != CONF.resolve() else ():
            if (hidden := theirs / ours.relative_to(CONF)).exists():
                log.warning(f"{hidden} is ignored, for seqexp has a file of that name. Rename yours.")
        folders.append(str(theirs))
    find_modules_in(folders)
    return tuple(folders)


def _invocation(config: Any, own: Any, folders: tuple[str, ...], output: Path | None = None) -> Invocation:
    from omegaconf import OmegaConf

    keys = [key for key in config if key not in ("hydra", "search")]
    values: Any = OmegaConf.to_container(OmegaConf.masked_copy(config, keys), resolve=True, throw_on_missing=True)
    choices = {
        group: choice for group, choice in own.runtime.choices.items() if choice and not group.startswith("hydra")
    }
    overrides: Any = OmegaConf.to_container(own.overrides.task)
    return Invocation(values, choices, tuple(overrides), folders, output)


@contextmanager
def _hydra_errors() -> Iterator[None]:
    """Hydra's, OmegaConf's and YAML's errors, as short mistakes of the user's."""
    import yaml
    from hydra.errors import HydraException, MissingConfigException, OverrideParseException
    from omegaconf.errors import OmegaConfBaseException

    from seqexp.components import unknown_key

    try:
        yield
    except MissingConfigException as error:
        group, _, option = (error.missing_cfg_file or "").rpartition("/")
        if (group, option) == ("hydra/launcher", "ray"):
            raise UserError('hydra/launcher=ray needs the extra `ray`. In the checkout: pip install ".[ray]"') from None
        choose = f" Choose from {', '.join(error.options)}." if error.options else ""
        raise UserError(f"{group or 'config'}={option}: there is no such option.{choose}") from None
    except OverrideParseException as error:
        raise UserError(
            f"Cannot read {error.override}. Write key=value, and quote an odd value: \"key='a b'\"."
        ) from None
    except (HydraException, OmegaConfBaseException, yaml.YAMLError) as error:
        text = str(error).split("\nSee https")[0].split("Config search path")[0].strip()
        if found := re.search(r"Could not override '([^']+)'", text):
            if found[1] in ("exp", "search"):
                raise UserError(f"Write +{found[1]}=NAME, with the plus.") from None
            if node := getattr(error.__cause__, "parent_node", None):
                section = str(error.__cause__.full_key).rpartition(".")[0]  # type: ignore[union-attr]
                known = [f"{section}.{key}".lstrip(".") for key in node if key not in ("_target_", "hydra")]
                raise unknown_key(found[1], known) from None
        raise UserError(" ".join(text.split())) from None
    except OSError as error:
        if not any("hydra" in Path(frame.filename).parts for frame in traceback.extract_tb(error.__traceback__)[-3:]):
            raise
        raise UserError(f"Cannot use {error.filename}: {error.strerror}. Choose another hydra.run.dir.") from None


def _finite(value: Any) -> Any:
    """JSON has no NaN or infinity."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
