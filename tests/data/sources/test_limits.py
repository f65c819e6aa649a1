import pytest

from seqexp.base.machine import memory_limit
from seqexp.data.limits import check_fits
from seqexp.errors import UserError


def test_data_that_fits_the_machine_but_not_its_container_is_refused(tmp_path, monkeypatch):
    limit = tmp_path / "memory.max"
    monkeypatch.setattr("seqexp.base.machine.CONTAINER_LIMITS", (limit,))
    limit.write_text("max\n")
    check_fits(150_000_000, "This", "")
    limit.write_text("200000000\n")
    with pytest.raises(UserError, match=r" 0\.1 GB"):
        check_fits(150_000_000, "This", "")


def test_a_jobs_limit_below_the_top_control_group_counts(tmp_path, monkeypatch):
    (tmp_path / "slurm/job/step").mkdir(parents=True)
    for group, limit in {"slurm": "max", "slurm/job": "123456", "slurm/job/step": "max"}.items():
        (tmp_path / group / "memory.max").write_text(f"{limit}\n")
    (tmp_path / "own").write_text("3:cpu:/other\n0::/slurm/job/step\n")
    monkeypatch.setattr("seqexp.base.machine.CONTAINER_LIMITS", (tmp_path / "memory.max",))
    monkeypatch.setattr("seqexp.base.machine.OWN_GROUPS", tmp_path / "own")
    assert memory_limit() == 123456
