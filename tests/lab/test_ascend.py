"""The export's scripts under the TensorFlows of the two Ascend adapters, on Python 3.7. No NPU takes part."""

import os
import subprocess
from functools import cache
from pathlib import Path

import pytest

from tests.conftest import ROOT
from tests.formats.further_training import further

ADAPTERS = {"1.15.5": "npu_bridge", "2.6.5": "npu_device"}


@pytest.fixture(scope="module", params=ADAPTERS)
def version(request):
    if not (ROOT / ".venv/old/installed").exists():
        pytest.skip("there is no Python 3.7: `make test-lab` installs it from conda-forge if micromamba is on PATH")
    return request.param


@pytest.fixture(scope="module")
def exported(module_workspace):
    return cache(lambda case: further(module_workspace, case))


def run(version, *arguments, status=0):
    alone = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    command = [ROOT / ".venv/old" / version / "bin/python", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, env=alone, timeout=200)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


def test_the_plain_path_runs_under_the_vendors_tensorflow(version, exported):
    script = exported("text").folder / "run_on_ascend.py"
    said = run(version, script, "--plain")
    assert f"TensorFlow {version}" in said and "Within the tolerance of 0.0001" in said
    assert f"adapter, {ADAPTERS[version]}" in run(version, script, status=2)


@pytest.mark.parametrize("case", ["text", "forecast"])
def test_the_plain_path_follows_seqexps_losses_for_20_steps(version, exported, case, tmp_path):
    found, trained = exported(case), tmp_path / "trained.npz"
    said = run(version, found.folder / "train_on_ascend.py", "--plain", "--output", trained)
    assert f"TensorFlow {version}" in said
    found.assert_followed_by(trained)


def test_the_operators_path_trains_through_a_stand_in_for_each_adapter(version, exported, tmp_path):
    found, trained = exported("text"), tmp_path / "trained.npz"
    stand_in = Path(__file__).with_name("stand_in_adapter.py")
    said = run(version, stand_in, found.folder / "train_on_ascend.py", "--dtype=float32", "--output", trained)
    assert f"DynamicGRUV2 of {ADAPTERS[version]}" in said and "has not run on an NPU" in said
    found.assert_followed_by(trained)
