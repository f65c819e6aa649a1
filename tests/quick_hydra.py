"""Spare Hydra the work that it repeats for every config: a fifth of a small run's time.

Every config is still composed by Hydra, from the files as they are now. A command in a process of its own has none of
this, and test_overrides.py holds the two equal.
"""

import io
import pickle
import re
from copy import deepcopy
from functools import cache

import pytest
from hydra._internal import defaults_list
from hydra._internal.hydra import Hydra
from hydra.core.config_store import ConfigStore
from omegaconf import OmegaConf, base, grammar_parser

from seqexp.config.defaults import CONF

PATCHES = pytest.MonkeyPatch()
_load, _get_mode, _choices = OmegaConf.load, Hydra.get_mode, defaults_list._create_interpolation_map


def install():
    PATCHES.setattr(OmegaConf, "load", staticmethod(load))
    PATCHES.setattr(base, "parse", cache(grammar_parser.parse))
    PATCHES.setattr(defaults_list, "_create_interpolation_map", choices)
    # Each composition would copy every plugin's schema, although the store copies whatever it hands out.
    PATCHES.setattr(ConfigStore, "__deepcopy__", lambda store, _: store, raising=False)
    PATCHES.setattr(base.Metadata, "__deepcopy__", copied, raising=False)
    if not any(re.search(r"\b(mode|searchpath)\b", path.read_text("utf-8")) for path in CONF.rglob("*.yaml")):
        PATCHES.setattr(Hydra, "get_mode", get_mode)


def load(file):
    """Parse a text once. A faulty one is left to OmegaConf, whose message names the file."""
    if not isinstance(file, io.IOBase):
        return _load(file)
    try:
        return pickle.loads(_parsed(file.read()))
    except Exception:
        file.seek(0)
        return _load(file)


@cache
def _parsed(text):
    return pickle.dumps(_load(io.StringIO(text) if isinstance(text, str) else io.BytesIO(text)))


def copied(metadata, memo):
    """Every node has such a record, of which only two dictionaries can change."""
    twin, own = object.__new__(type(metadata)), vars(metadata)
    resolved = deepcopy(own["resolver_cache"], memo) if own["resolver_cache"] else own["resolver_cache"].copy()
    vars(twin).update(own, flags=dict(own["flags"]), resolver_cache=resolved)
    return twin


def get_mode(hydra, config_name, overrides):
    """Hydra composes everything a first time to read `hydra.mode`, which only an override or a user's file can set."""
    folders = {source.path for source in hydra.config_loader.get_sources() if source.scheme() == "file"}
    if folders == {str(CONF)} and not any(re.search(r"\b(mode|searchpath)\b", one) for one in overrides):
        return None
    return _get_mode(hydra, config_name, overrides)


def choices(overrides, defaults, self_added):
    """Hydra makes a config of all choices for each defaults list, and only an interpolation in that list reads it."""
    return _choices(overrides, defaults, self_added) if any(one.is_interpolation() for one in defaults) else None
