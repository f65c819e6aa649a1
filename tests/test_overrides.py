import pytest
from hydra.core.override_parser.overrides_parser import OverridesParser
from hypothesis import example, given, settings
from hypothesis import strategies as st
from omegaconf import OmegaConf

from seqexp.cli import compose
from seqexp.config.overrides import protect

PARSER = OverridesParser.create()


def through_hydra(override):
    config = OmegaConf.create({"key": PARSER.parse_override(protect(override)).value()})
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
        ("optim.lr=1e-3", 0.001),
    ],
)
def test_values_keep_their_meaning(override, value):
    assert through_hydra(override) == value


def test_commas_still_sweep():
    swept = PARSER.parse_override(protect("data.train=é.csv,b c.csv", sweeping=True))
    assert [choice.text for choice in swept.sweep_iterator()] == ["é.csv", "b c.csv"]


def test_the_mark_for_a_missing_value_is_a_prompt_like_any_other():
    assert compose("generate", ["prompt=???"]).values["prompt"] == "???"
