"""setuptools cannot both find packages and ship conf/ inside one, so pyproject.toml lists them."""

import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_a_wheel_holds_every_package():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    found = {".".join(path.parent.relative_to(ROOT).parts) for path in (ROOT / "seqexp").rglob("__init__.py")}
    assert set(listed) == found | {"seqexp.conf", "hydra_plugins.seqexp_sweeper"}
