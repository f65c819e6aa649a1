"""Run a command beside a Slurm cluster of one node with one core. test_slurm.py runs this in a network namespace."""

import os
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

CONFIG = """
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge.socket,cred_expire=30
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
SlurmctldLogFile={logs}/slurmctld.log
SlurmdLogFile={logs}/slurmd.log
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
MessageTimeout=30
NodeName=localhost NodeAddr=127.0.0.1 CPUs=1
PartitionName=usual Nodes=localhost Default=YES PriorityTier=1
PartitionName=urgent Nodes=localhost PriorityTier=2
"""


def main(command):
    assert [name for _, name in socket.if_nameindex()] == ["lo"] and os.getpid() == 1, "This needs its own namespaces"
    socket.sethostname("localhost")
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    # Slurm resolves with AI_ADDRCONFIG, which finds nothing on a machine whose only address is 127.0.0.1.
    subprocess.run(["ip", "address", "add", "127.0.0.2/8", "dev", "lo"], check=True)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:  # short, for it holds sockets
        os.environ["SLURM_CONF"] = f"{folder}/slurm.conf"
        Path(os.environ["SLURM_CONF"]).write_text(CONFIG.format(folder=folder, logs=Path.cwd()))
        subprocess.run(["mungekey", "--create", f"--keyfile={folder}/munge.key"], check=True)
        files = [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "log", "seed")]
        subprocess.run(["munged", "--force", f"--socket={folder}/munge.socket", *files], check=True)
        for daemon in ("slurmctld", "slurmd"):
            subprocess.run([daemon], check=True)
        deadline = time.monotonic() + 120
        while "idle\n" not in subprocess.run(["sinfo", "-h", "-o", "%T"], capture_output=True, text=True).stdout:
            assert time.monotonic() < deadline, "Slurm has not started: see slurmctld.log and slurmd.log"
            time.sleep(0.5)
        child = subprocess.Popen(command)
        while (ended := os.wait())[0] != child.pid:  # as the namespace's first process, it inherits every orphan
            pass
        Path("left_in_the_queue.txt").write_bytes(subprocess.check_output(["squeue", "-h", "-t", "PD,R"]))
    return os.waitstatus_to_exitcode(ended[1])


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
