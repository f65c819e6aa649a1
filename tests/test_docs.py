"""The manual is true: its commands and code run, its links lead somewhere, and its reference of keys is whole."""

import contextlib
import re
import runpy
import shlex
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import pytest
import write_keys
import yaml

from seqexp.__main__ import COMMANDS
from seqexp.config.defaults import CONF, flatten
from seqexp.config.run_config import GROUPS

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
SHORTER = ["trainer.max_steps=4", "model.hidden=8", "tracking.figures=false"]


def blocks(page):
    return [(kind, text) for kind, text in BLOCK.findall(page.read_text("utf-8")) if kind in ("sh", "python", "yaml")]


def shortened(arguments):
    """The same training command, on a tiny model, for a few steps, and with two trials at most."""
    if any(argument.startswith("resume=") for argument in arguments):
        return arguments
    arguments = [argument for argument in arguments if not argument.startswith("search.trials=")]
    typed = {argument.partition("=")[0] for argument in arguments}
    more = [key for key in SHORTER if key.partition("=")[0] not in typed]
    more += ["data.lines=60"] if any(argument.startswith(("+exp=ptb", "+search=ptb")) for argument in arguments) else []
    if "+search=cells" in arguments:  # a grid, and of a size that the width does not set
        more += ["data.lines=60", "model.parameters=20000", "model.layers=1", "optim.lr=0.01,0.02", "seed=0"]
    elif "+search" in typed or "interval(" in " ".join(arguments):
        more += ["search.trials=2"]
    swept = [argument for argument in arguments if "-m" in arguments and "," in argument and "(" not in argument]
    kept = {argument: ",".join(argument.split(",")[: 1 if turn else 2]) for turn, argument in enumerate(swept)}
    return [*(kept.get(argument, argument) for argument in arguments), *more]


def type_line(workspace, line, monkeypatch):
    words = shlex.split(line.removeprefix(".venv/bin/"), comments=True)
    if words[0] == "make":
        subprocess.run([*words, "--dry-run"], cwd=ROOT, check=True, capture_output=True)
        if words[1] != "train":
            return
        variables = {"EXP": "ptb", "ARGS": ""} | dict(word.split("=", 1) for word in words[2:])
        words = ["seqexp", "train", f"+exp={variables['EXP']}", *shlex.split(variables["ARGS"])]
    if words[0] == "source":
        return
    if words[:2] == ["python", "-m"] and words[2].removeprefix("seqexp.") in COMMANDS:
        words = [*words[2].split("."), *words[3:]]
    if words[0] == "seqexp" and words[2:]:
        workspace.command(words[1], *(shortened(words[2:]) if words[1] == "train" else words[2:]))
        return
    assert words[0] in ("python", "seqexp"), f"{line} cannot be run here. Put it in a text block."
    words = ["python", "-m", f"seqexp.{words[1]}"] if words[0] == "seqexp" else words
    is_module = words[1] == "-m"
    monkeypatch.setattr(sys, "argv", words[1 + is_module :])
    monkeypatch.delitem(sys.modules, sys.argv[0], raising=False)
    if not is_module:
        monkeypatch.syspath_prepend(Path(sys.argv[0]).resolve().parent)
    try:
        (runpy.run_module if is_module else runpy.run_path)(sys.argv[0], run_name="__main__")
    except SystemExit as ending:
        assert not ending.code, line


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda page: page.name)
def test_a_pages_commands_and_code_run_in_order_from_an_empty_folder(page, workspace, monkeypatch):
    import seqexp

    fit, variables = seqexp.fit, {}
    monkeypatch.setattr(
        seqexp, "fit", lambda overrides=(), **data: fit(shortened(list(overrides)), **data), raising=False
    )
    with contextlib.chdir(workspace.folder):
        for kind, text in blocks(page):
            if named := re.match(r"(?:# @.*\n)?# (\S+\.(?:py|yaml))\n", text):
                path = workspace.write(named[1], text)
                if path.name.startswith("test_"):
                    tests = [test for name, test in runpy.run_path(path).items() if name.startswith("test_")]
                    assert [test() for test in tests]
            elif kind == "python":
                exec(text, variables)
            elif kind == "sh":
                for line in text.splitlines():
                    type_line(workspace, line, monkeypatch)


def keys_in_conf():
    keys = set()
    for path in CONF.rglob("*.yaml"):
        group = path.parent.relative_to(CONF).as_posix().split("/")[0]
        if group not in ("exp", "search", "hydra"):
            values = {key: value for key, value in yaml.safe_load(path.read_text("utf-8")).items() if key != "defaults"}
            values = values if group == "." or "@package _global_" in path.read_text("utf-8") else {group: values}
            keys |= {".".join(key.split(".")[:2]) for key in flatten(values)}
    assert len(keys) > 100
    return {key for key in keys if not key.startswith("hydra.") and not key.endswith("._target_")}


def test_the_reference_of_keys_is_what_the_config_says_now():
    assert write_keys.PAGE.read_text("utf-8") == write_keys.page(), "docs/keys.md is stale. Run: make keys"


def test_every_key_and_option_is_described():
    assert not write_keys.undescribed(write_keys.page())


def test_the_reference_has_every_key_option_and_command():
    reference = write_keys.PAGE.read_text("utf-8")
    rows = set(re.findall(r"^\| `(.+?)`", reference, re.MULTILINE))
    assert keys_in_conf() <= rows
    assert {path.stem for group in GROUPS for path in (CONF / group).glob("*.yaml")} <= rows
    assert set(COMMANDS) - set(re.findall(r"^## (.*)", reference, re.MULTILINE)) == {"describe"}


def test_a_key_without_a_description_is_found_and_so_is_a_description_without_a_key():
    @dataclass
    class Keys:
        """Some keys.

        Args:
            told: Its meaning, which
                goes on.
        """

        told: Literal["a", "b"] = "a"
        untold: int = 0

    table = write_keys.key_table(write_keys.keys_of(Keys, {"told": "b", "untold": 2}, "some."))
    assert "| `some.told` | `b` (`a`) | Its meaning, which goes on. |" in table
    assert write_keys.undescribed(table) == ["some.untold"]
    Keys.__doc__ = Keys.__doc__.replace("told:", "gone:")
    with pytest.raises(ValueError, match="no field: gone"):
        write_keys.arguments(Keys)


def test_every_key_that_a_page_names_exists():
    known = keys_in_conf()
    sections = "|".join({key.partition(".")[0] for key in known if "." in key} - {"model"})  # also a loaded model
    for page in PAGES:
        named = re.findall(rf"`((?:{sections})\.(?!py`)\w+)[`=]|`(model\.\w+)=", BLOCK.sub("", page.read_text("utf-8")))
        assert {"".join(key) for key in named} <= known, page.name


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_to_a_file_and_its_heading(page):
    for target in re.findall(r"\]\((?!http)([^)]+)\)", BLOCK.sub("", page.read_text("utf-8"))):
        name, _, anchor = target.partition("#")
        path = page.parent / name if name else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)$", path.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings], target
    assert page.name == "README.md" or f"docs/{page.name}" in PAGES[0].read_text("utf-8")
