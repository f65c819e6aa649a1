"""What can be told of requirements.lock offline. `make lock` checks each platform's wheels against the index."""

import re

import pytest
from packaging.requirements import Requirement
from packaging.version import Version

from tests.conftest import ROOT

LINES = (ROOT / "requirements.lock").read_text().splitlines()


def pins(system, machine, python):
    """The name and version of each package that the lock gives this platform."""
    platform = {"sys_platform": system, "platform_machine": machine, "python_full_version": python}
    chosen = [one for one in map(Requirement, LINES) if not one.marker or one.marker.evaluate(platform)]
    return [(one.name, Version(str(one.specifier).removeprefix("=="))) for one in chosen]


def test_the_lock_holds_versions_alone():
    assert [line for line in LINES if not re.fullmatch(r"[\w.-]+==[\w.]+( ; [^/@]+)?", line)] == []


@pytest.mark.parametrize("python", ["3.11.0", "3.12.0", "3.13.0"])
@pytest.mark.parametrize("platform", [("linux", "x86_64"), ("linux", "aarch64"), ("darwin", "arm64")])
def test_each_platform_gets_one_version_of_each_package(platform, python):
    names = [name for name, _ in pins(*platform, python)]
    assert len(names) == len(set(names)) and {"tensorflow", "onnxruntime"} <= set(names)


def test_macos_gets_the_last_onnxruntime_with_a_wheel_for_macos_13():
    assert dict(pins("darwin", "arm64", "3.11.0"))["onnxruntime"] <= Version("1.23.2")
