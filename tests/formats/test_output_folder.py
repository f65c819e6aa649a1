import errno
import json
from pathlib import Path

import pytest

from seqexp.errors import RunError, UserError
from seqexp.formats.output_folder import staged


def export(output, text, names=("graph", "variables"), then=lambda: None):
    with staged(output, names, {"run_id": text}) as folder:
        (folder / names[0]).write_text(text)
        (folder / names[1]).mkdir()
        (folder / names[1] / "data").write_text(text)
        then()


def contents(folder):
    return {str(path.relative_to(folder)): path.is_file() and path.read_text() for path in folder.rglob("*")}


def test_an_earlier_export_is_replaced_and_the_users_files_stay(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    export(tmp_path, "first")
    export(tmp_path, "second")
    found = contents(tmp_path)
    assert json.loads(found.pop("model.json"))["run_id"] == "second"
    assert found == {"notes.txt": "mine", "graph": "second", "variables": False, "variables/data": "second"}


@pytest.mark.parametrize("earlier", [False, True])
@pytest.mark.parametrize("name", ["graph", "model.json", "variables/mine", "variables/data"])
def test_a_file_of_the_users_in_the_way_is_never_replaced(tmp_path, name, earlier):
    if earlier:
        export(tmp_path, "first")
    path = tmp_path / name
    path.parent.mkdir(exist_ok=True)
    path.write_text(path.read_text().replace("first", "edited") if path.exists() else "[1]")
    before = contents(tmp_path)
    with pytest.raises(UserError, match=name.partition("/")[0]):
        export(tmp_path, "second")
    assert contents(tmp_path) == before


def test_a_file_that_appears_meanwhile_stays_too(tmp_path):
    with pytest.raises(UserError, match="graph"):
        export(tmp_path, "first", then=lambda: (tmp_path / "graph").write_text("mine"))
    assert contents(tmp_path) == {"graph": "mine"}


def test_an_export_in_another_format_stays(tmp_path):
    export(tmp_path, "first")
    before = contents(tmp_path)
    with pytest.raises(UserError, match="output="):
        export(tmp_path, "second", ("weights", "samples"))
    assert contents(tmp_path) == before


def test_an_interrupt_leaves_the_earlier_export(tmp_path):
    def interrupt():
        raise KeyboardInterrupt

    export(tmp_path, "first")
    before = contents(tmp_path)
    with pytest.raises(KeyboardInterrupt):
        export(tmp_path, "second", then=interrupt)
    assert contents(tmp_path) == before


def test_a_move_that_fails_is_undone(tmp_path, monkeypatch):
    export(tmp_path, "first")
    before, rename = contents(tmp_path), Path.rename

    def failing(source, target):
        if source.parts[-2:] == ("new", "model.json"):
            raise OSError(errno.ENOSPC, "No space left on device")
        return rename(source, target)

    monkeypatch.setattr(Path, "rename", failing)
    with pytest.raises(RunError, match="No space"):
        export(tmp_path, "second")
    assert contents(tmp_path) == before
