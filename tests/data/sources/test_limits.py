import pytest

from seqexp.data.limits import check_fits
from seqexp.errors import UserError


def test_data_that_fits_the_machine_but_not_its_container_is_refused(tmp_path, monkeypatch):
    limit = tmp_path / "memory.max"
    monkeypatch.setattr("seqexp.base.machine.CONTAINER_LIMITS", (limit,))
    limit.write_text("max\n")
    check_fits(150_000_000, "This", "")
    limit.write_text("200000000\n")
    with pytest.raises(UserError, match=r"half of this machine's memory, 0\.1 GB"):
        check_fits(150_000_000, "This", "")
