"""Real servers. `make test-lab` runs these tests where there is no network but loopback."""

import socket

import pytest

from tests.resume.conftest import during_step  # noqa: F401


@pytest.fixture(scope="session", autouse=True)
def only_loopback():
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        pytest.skip("servers start only in a network namespace with nothing but loopback: run `make test-lab`")
