import sys

import pytest
from hydra.core.override_parser.overrides_parser import OverridesParser
from hypothesis import example, given, settings
from hypothesis import strategies as st
from omegaconf import OmegaConf

from seqexp.compare import Request
from seqexp.config.composing import compose
from seqexp.config.overrides import protect
from seqexp.config.run_config import Config, RunKeys
from seqexp.config.text_keys import TextKeys
from seqexp.generate import Generation

PARSER = OverridesParser.create()
KEYS = {"prompt": Generation, "runs": Request}


def through_hydra(override):
    config = OmegaConf.create(
        {
            "key": PARSER.parse_override(
                protect(override, TextKeys(KEYS.get(override.partition("=")[0], RunKeys)))
            ).value()
        }
    )
    return OmegaConf.to_container(config, resolve=True, throw_on_missing=True)["key"]


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(st.text("aé '\"\\${},[]()=:*!#\n", max_size=8).map(lambda text: f"x{text}"))
@example("To be, or not!")
@example("12e4")
@example("null")
@example("???")
@example("'tis the cat's")
@example("C:\\data\\${oc.env:HOME}\\")
def test_text_arrives_as_it_was_typed(text):
    assert through_hydra(f"prompt={text}") == text


@pytest.mark.parametrize(
    ("override", "value"),
    [
        ("data.train=données (1).csv", "données (1).csv"),
        ("data.train='a b.csv'", "a b.csv"),
        ("prompt='a, b'", "a, b"),
        ('prompt="a, b"', "a, b"),
        ("prompt='\"Go!\"'", '"Go!"'),
        ('data.train="a b.csv"', "a b.csv"),
        ("data.missing=[???]", ["???"]),
        ("data.valid=null", None),
        ("data.separator=,", ","),
        ("data.time=[Date, Time (UTC)]", ["Date", "Time (UTC)"]),
        ('data.missing=["?0.2,x",-999]', ["?0.2,x", "-999"]),
        ("runs=[12e4,007]", ["12e4", "007"]),
        ("data.classes=[0,1]", [0, 1]),
        ("data.valid_labels=007", "007"),
        ("data.interval=1e3", "1e3"),
        ("tracking.name=1.10", "1.10"),
        ("optim.lr=1e-3", 0.001),
    ],
)
def test_values_keep_their_meaning(override, value):
    assert through_hydra(override) == value


def test_commas_still_sweep():
    swept = PARSER.parse_override(protect("data.train=é.csv,b c.csv", TextKeys(), sweeping=True))
    assert [choice.text for choice in swept.sweep_iterator()] == ["é.csv", "b c.csv"]


def test_the_mark_for_a_missing_value_is_a_prompt_like_any_other():
    assert compose("generate", ["prompt=???"], keys=Generation).values["prompt"] == "???"


def test_a_text_field_of_a_users_own_source_is_taken_as_typed(tmp_path, monkeypatch):
    monkeypatch.setattr("sys.path", list(sys.path))
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "wells.yaml").write_text("_target_: own_wells.Wells\nsite: north\ndepth: 1\n")
    (tmp_path / "own_wells.py").write_text(
        "from dataclasses import dataclass\nfrom seqexp.data import Source\n"
        "@dataclass(frozen=True, kw_only=True)\nclass Wells(Source):\n"
        "    site: str = ''\n    query: str | None = None\n    depth: int = 1\n    def read(self, task): ...\n"
    )
    composed = compose("train", ["data=wells", "data.site=1.10", "+data.query=a=1, (é)", "data.depth=3"], str(tmp_path))
    source = Config(composed.values, composed.choices).source
    assert (source.site, source.query, composed.values["data"]["depth"]) == ("1.10", "a=1, (é)", 3)
