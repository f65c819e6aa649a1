"""Run the blocks of a page of the manual, shortened. test_docs.py and scripts/released_manual.py share this."""

import contextlib
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import seqexp
from seqexp.__main__ import COMMANDS

ROOT = Path(__file__).parent.parent
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
FILE_NAME = re.compile(r"(?:# @.*\n)?# (\S+\.(?:py|yaml))\n")
SHORTER = ["trainer.max_steps=4", "model.hidden=8", "tracking.figures=false"]


def blocks(page):
    """The language and the text of each block that can be run or saved, given the page's text."""
    return [(kind, text) for kind, text in BLOCK.findall(page) if kind in ("sh", "python", "yaml")]


def run_page(page, workspace, monkeypatch):
    """Run a page's blocks in order. One whose opening comments give a file's name is written to that file."""
    fit, variables = seqexp.fit, {}
    monkeypatch.setattr(
        seqexp, "fit", lambda overrides=(), **data: fit(shortened(list(overrides)), **data), raising=False
    )
    with contextlib.chdir(workspace.folder):
        for kind, text in blocks(page):
            if named := FILE_NAME.match(text):
                path = workspace.write(named[1], text)
                if path.name.startswith("test_"):
                    tests = [test for name, test in runpy.run_path(path).items() if name.startswith("test_")]
                    assert [test() for test in tests]
            elif kind == "python":
                exec(text, variables)
            elif kind == "sh":
                for line in text.splitlines():
                    print(f"$ {line}")  # pytest shows it if the page fails
                    type_line(workspace, line, monkeypatch)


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
