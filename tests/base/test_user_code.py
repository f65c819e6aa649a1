"""Which modules are the user's, and two versions of them in one process."""

import importlib
import os
import pickle
import sys

import pytest

from seqexp.base.passwords import without_secrets
from seqexp.base.user_code import Code


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)

    def write(name, text):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)

    yield write
    for name in [name for name in sys.modules if name.startswith("own")]:
        del sys.modules[name]


@pytest.mark.parametrize(
    "text",
    [
        "import own.deep.number\nget = lambda: own.deep.number.VALUE",
        "import own.deep.number as n\nget = lambda: n.VALUE",
        "from .deep import number\nget = lambda: number.VALUE",
        "from own.deep import *\nget = lambda: number.VALUE",
        "def get():\n    from .deep.number import VALUE\n    return VALUE",
        "import importlib\nget = lambda: importlib.import_module('own.deep.number').VALUE",
        "from importlib import import_module\nget = lambda: import_module('.deep.number', __package__).VALUE",
        "import importlib\nn = importlib.import_module('own.deep.' + 'number')\nget = lambda: n.VALUE",
    ],
)
def test_each_version_gets_its_own_modules_however_it_imports_them(write, text):
    write("own/part.py", f"import json, numpy\n{text}")
    write("own/deep/__init__.py", "__all__ = ['number']")
    write("own/private.py", "")
    versions = []
    for value in (1, 2):
        write("own/deep/number.py", f"VALUE = {value}")
        versions.append(Code.of(["own.part"]))
        assert list(versions[-1].files) == ["own.deep", "own.deep.number", "own.part"]
        assert versions[-1].module("own.part").get() == value and "own.part" in sys.modules
    sent = [pickle.loads(pickle.dumps(Code(code.files, stored=True))) for code in versions]
    modules = [code.module("own.part", lasting=True) for code in sent]
    write("own/deep/number.py", "VALUE = 3")
    assert [module.get() for module in modules] == [1, 2] and versions[0].digest != versions[1].digest


def test_a_module_that_the_user_imported_keeps_its_state_until_its_functions_are_edited(write, caplog, monkeypatch):
    monkeypatch.setattr("seqexp.base.messages.log.propagate", True)
    write("own_early.py", "SIZE = 1\ndef get():\n    return SIZE")
    write("own_edited.py", "def get():\n    return 1")
    early, _ = map(importlib.import_module, ("own_early", "own_edited"))
    early.SIZE = 5
    assert Code().module("own_early") is early and "own_early.SIZE" in caplog.text
    stamp = os.stat(sys.modules["own_edited"].__file__)
    write("own_edited.py", "def get():\n    return 2")
    assert (
        Code().module("own_edited").get() == 2 and stamp.st_size == os.stat(sys.modules["own_edited"].__file__).st_size
    )


def test_secrets_are_hidden_and_a_language_models_tokens_are_not():
    secret = """api_key: str = 'a"b'\nos.environ["HF_TOKEN"] = "abc"\nconnect("pg://me:pw@db", password="x y")"""
    hidden = """api_key: str = '***'\nos.environ["HF_TOKEN"] = "***"\nconnect("pg://me:***@db", password="***")"""
    assert without_secrets(secret) == hidden
    assert without_secrets(plain := 'token = "<eos>"\npassword = os.environ["PW"]') == plain


@pytest.mark.parametrize(
    ("line", "private"),
    [
        ('TOKEN = "made-up-token"', True),
        ('PASSWORD: str | None = """x y"""', True),
        ('KEY = (\n    "0123456789abcdef0123"\n)', True),
        ('t = os.getenv("MY_TOKEN", "made-up-token")', True),
        ('headers = {"Authorization": "Bearer made-up-12345"}', True),
        ('URL = "https://host/data?token=made-up-12345"', True),
        ("# ghp_" + "a1" * 18, True),
        ('PEM = """-----BEGIN RSA PRIVATE' + ' KEY-----\nabc\n"""', True),
        ('EOS_TOKEN = "<|endoftext|>"\ntoken = "the"\ncolumns = ["token", "log_probability"]', False),
        ('key = "valid/perplexity"\npassword = ""\ntokenizer = "bert-base-uncased"', False),
        ('TOKEN = os.environ["MY_TOKEN"]\nurl = f"pg://me:{TOKEN}@db"', False),
    ],
)
def test_a_module_is_private_if_it_seems_to_hold_a_key(write, line, private):
    write("own_login.py", line)
    assert bool(Code.of(["own_login"]).files["own_login"].private) == private
