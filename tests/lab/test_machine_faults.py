"""A disk that really fills up, and the lowest versions that we allow."""

import tomllib
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.version import Version

from tests.conftest import ROOT, Workspace
from tests.lab.servers import empty_disk
from tests.resume.runs import TEXT, TINY


def fill(path):
    with suppress(OSError), path.open("wb", buffering=0) as file:
        while True:
            file.write(bytes(4096))


@pytest.mark.parametrize("checkpoint_steps", [10, 1000], ids=["a checkpoint first", "the database first"])
def test_a_full_disk_gives_one_message_and_the_run_goes_on_once_there_is_room(
    tmp_path,
    empty_store,
    during_step,
    monkeypatch,
    checkpoint_steps,
    capfd,
):
    monkeypatch.setattr("seqexp.tracking.outbox.SEND_SECONDS", 0 if checkpoint_steps > 10 else 3600)
    with empty_disk(tmp_path, "4m"):
        here = Workspace(tmp_path, empty_store)
        here.write("text.txt", TEXT * 4)
        during_step[95 if checkpoint_steps > 10 else 85] = lambda: fill(tmp_path / "ballast")
        failed = here.train(*TINY, f"trainer.checkpoint_steps={checkpoint_steps}", "trainer.max_steps=110", status=1)
        said = failed.err + capfd.readouterr().err
        assert "Traceback" not in said and said.count("is full") == said.count("error:") == 1, said
        assert ("mlflow.db" in said) == (checkpoint_steps > 10) and not (failed.folder / "result.json").exists()
        assert "is full" in here.train(*TINY, status=None).err
        Path(tmp_path, "ballast").unlink()
        assert here.command("train", "resume=last").result["status"] == "FINISHED"


def test_each_dependency_is_here_in_the_lowest_version_that_pyproject_allows():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    needed = map(Requirement, [*project["dependencies"], *extras["onnx"], *extras["slurm"]])
    floors = {one.name: Version(bound.version) for one in needed for bound in one.specifier if bound.operator == ">="}
    assert len(floors) > 20 and {name: Version(version(name)) for name in floors} == floors
