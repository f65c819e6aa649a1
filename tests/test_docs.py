"""The manual is true: its commands and code run, its links lead somewhere, and its reference of keys is whole."""

import re
from dataclasses import dataclass
from typing import Literal

import pytest
import write_keys
import yaml

from seqexp.__main__ import COMMANDS
from seqexp.config.defaults import CONF, flatten
from seqexp.config.run_config import GROUPS
from tests.manual import BLOCK, ROOT, blocks, run_page

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
PAGES_WITH_BLOCKS = [page for page in PAGES if blocks(page.read_text("utf-8"))]


@pytest.mark.parametrize("page", PAGES_WITH_BLOCKS, ids=lambda page: page.name)
def test_a_pages_commands_and_code_run_in_order_from_an_empty_folder(page, workspace, monkeypatch):
    run_page(page.read_text("utf-8"), workspace, monkeypatch)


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


def test_options_that_differ_only_in_a_keys_default_share_its_row():
    rows = [(key, options) for key, options in write_keys.group_keys("optim").items() if key.name == "optim.lr"]
    ((key, options),) = rows
    assert options == ["adamw", "muon", "sgd"]
    assert key.values == "`0.005`; `1` for sgd"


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
