"""The commands that write example data."""

import pytest

from seqexp.examples import retail, sensors


@pytest.mark.parametrize("example", [retail, sensors])
def test_an_example_may_be_written_twice_but_replaces_no_other_data(example, tmp_path, monkeypatch):
    path = tmp_path / "table.csv"
    monkeypatch.setattr("sys.argv", ["example", str(path)])
    example.main()
    first = path.read_bytes()
    example.main()
    monkeypatch.setattr("sys.argv", ["example", str(path), "--seed", "1"])
    with pytest.raises(SystemExit, match="2"):
        example.main()
    assert path.read_bytes() == first and first.count(b"\n") > 10_000
