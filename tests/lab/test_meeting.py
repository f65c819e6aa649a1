"""Workers that cannot come together say who is missing."""

import socket

import pytest

from seqexp.errors import UserError, WorkerLost
from seqexp.training import meeting
from seqexp.training.cluster import Cluster


@pytest.mark.parametrize(("own", "missing"), [(0, 1), (1, 0)])
def test_a_worker_that_never_comes_is_named(monkeypatch, own, missing):
    monkeypatch.setattr(meeting, "PATIENCE_SECONDS", 0.3)
    cluster = Cluster(Cluster.local(2).addresses, own)
    with pytest.raises(WorkerLost, match=rf"No word from worker {missing} \({cluster.addresses[missing]}\)"):
        meeting.meet(cluster, lambda: None)


@pytest.mark.parametrize("own", [0, 1])
def test_a_port_that_is_taken_is_named(own):
    cluster = Cluster(Cluster.local(2).addresses, own)
    with (
        socket.create_server(cluster.place(own)),
        pytest.raises(UserError, match=f"Port {cluster.place(own)[1]}.*in use"),
    ):
        meeting.meet(cluster, lambda: None)
