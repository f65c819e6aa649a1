"""A search on a Ray cluster of two nodes, against an MLflow server. test_ray.py runs this in a network namespace."""

import fcntl
import json
import os
import socket
import struct
import sys
from pathlib import Path

SIOCSIFFLAGS, UP_LOOPBACK_RUNNING = 0x8914, 0x49


def main(folder, password):
    assert [name for _, name in socket.if_nameindex()] == ["lo"], (
        "Ray may start only where there is nothing but loopback"
    )
    assert (Path.home() / "ray_bootstrap_config.yaml").exists()
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, SIOCSIFFLAGS, struct.pack("16sH14x", b"lo", UP_LOOPBACK_RUNNING))

    from ray.cluster_utils import Cluster

    from seqexp import compare, train
    from seqexp.tracking.server import serving
    from seqexp.tracking.settings import TrackingSettings
    from seqexp.tracking.store import Store

    def move_to(name):
        """The nodes and the driver each have a working folder and a place for runs' files."""
        (folder / name).mkdir()
        os.chdir(folder / name)
        os.environ["XDG_STATE_HOME"] = str(folder / name)

    store, cluster = Store(TrackingSettings(uri=str(folder / "mlflow.db"))), Cluster()
    with serving(store, None, "--artifacts-destination", str(folder / "served")) as (server, _):
        try:
            for name, own in (("first", {"include_dashboard": False}), ("second", {})):
                move_to(name)
                cluster.add_node(num_cpus=1, object_store_memory=80_000_000, node_ip_address="127.0.0.1", **own)
            move_to("driver")
            common = [f"tracking.uri={server.replace('://', f'://me:{password}@')}", "hydra.run.dir=compared"]
            search = [
                "+exp=regimes",
                "data.sequences=30",
                "model.hidden=8",
                "trainer.epochs=3",
                "tracking.figures=false",
            ]
            search += ["optim.lr=tag(log,interval(0.0001,0.1))", "search.trials=8", "search.sampler=random"]
            search += [
                "hydra/launcher=ray",
                f"hydra.launcher.ray.init.address={cluster.address}",
                "hydra.sweep.dir=swept",
            ]
            statuses = [status(train.main, ["-m", *search, *common]), status(compare.main, ["sweep=last", *common])]
            (folder / "statuses.json").write_text(json.dumps(statuses))
        finally:
            cluster.shutdown()


def status(command, arguments):
    try:
        command(arguments)
    except SystemExit as ending:
        return ending.code


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
