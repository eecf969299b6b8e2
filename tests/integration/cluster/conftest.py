"""A real two-node Slurm and a real sshd, both on loopback."""

import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest

from stepbench.processes.ranks import free_port
from sweeps import wait_until

SLURM_CONF = Path("/etc/slurm/slurm.conf")
"""The executor plugin drops SLURM_CONF inside jobs, so no other place works."""
OURS = "# Written by stepbench's tests.\n"


@pytest.fixture(autouse=True)
def long_ones_only_on_request(request):
    if request.node.get_closest_marker("long") and "long" not in request.config.option.markexpr:
        pytest.skip('does not fit into CI; `-m "cluster and long"` runs it')


@pytest.fixture(scope="module")
def daemons():
    if not os.environ.get("STEPBENCH_CLUSTER_TESTS"):
        pytest.skip("needs root; `make test-cluster` runs it")
    with tempfile.TemporaryDirectory(prefix="cluster-") as folder, ExitStack() as running:
        Path(folder).chmod(0o755)

        def start(*command):
            log = running.enter_context(Path(folder, "daemons.log").open("ab"))
            process = running.enter_context(subprocess.Popen(list(map(str, command)), stdout=log, stderr=log))
            running.callback(process.terminate)

        yield Path(folder), start


@pytest.fixture(scope="module")
def slurm(daemons):
    """Nodes n1 and n2. The partition `both` is the default; `left` and `right` hold one each."""
    folder, start = daemons
    if SLURM_CONF.exists() and not SLURM_CONF.read_text().startswith(OURS):
        pytest.fail(f"{SLURM_CONF} belongs to a real installation, and is left alone")
    host = socket.gethostname().partition(".")[0]
    (folder / "key").write_bytes(os.urandom(128))
    (folder / "key").chmod(0o600)
    files = {"key": "key", "pid": "munged.pid", "seed": "seed"}
    options = [f"--{kind}-file={folder / name}" for kind, name in files.items()]
    start("/usr/sbin/munged", "--foreground", "--force", f"--socket={folder}/munge", *options)
    wait_until((folder / "munge").exists)
    node = f"NodeHostname={host} NodeAddr=127.0.0.1 CPUs=2 RealMemory=4000"
    SLURM_CONF.write_text(f"""{OURS}
ClusterName=test
DefMemPerNode=500
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={free_port()}
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
AuthInfo=socket={folder}/munge
SlurmUser=root
StateSaveLocation={folder}/state
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdSpoolDir={folder}/spool-%n
SlurmdPidFile={folder}/%n.pid
SlurmdParameters=config_overrides
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SchedulerParameters=batch_sched_delay=0
NodeName=n1 {node} Port={free_port()}
NodeName=n2 {node} Port={free_port()}
PartitionName=both Nodes=n1,n2 Default=YES MaxTime=120
PartitionName=left Nodes=n1
PartitionName=right Nodes=n2
""")
    try:
        start("/usr/sbin/slurmctld", "-D")
        for name in ("n1", "n2"):
            start("/usr/sbin/slurmd", "-D", "-N", name)
        idle = ["sinfo", "--noheader", "--partition=both", "--states=idle", "--responding", "--format=%D"]
        wait_until(lambda: subprocess.run(idle, capture_output=True, text=True).stdout.strip() == "2")
        yield
        subprocess.run(["scancel", "--me"], check=True)
    finally:
        SLURM_CONF.unlink()


@pytest.fixture(scope="module")
def sshd(daemons):
    """A folder with an `ssh` for which `a` and `b` are the test's server, and `down` is a closed port."""
    folder, start = daemons
    for key in ("host", "user"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key], check=True)
    port = free_port()
    (folder / "sshd_config").write_text(
        f"ListenAddress 127.0.0.1:{port}\nHostKey {folder}/host\nAuthorizedKeysFile {folder}/user.pub\n"
        "PidFile none\nStrictModes no\nUsePAM no\nPasswordAuthentication no\n"
    )
    (folder / "known").write_text(f"[127.0.0.1]:{port} {(folder / 'host.pub').read_text()}")
    (folder / "ssh_config").write_text(
        f"Host down\nPort {free_port()}\nHost *\nHostName 127.0.0.1\nPort {port}\n"
        f"IdentityFile {folder}/user\nUserKnownHostsFile {folder}/known\n"
    )
    (folder / "bin").mkdir()
    (ssh := folder / "bin/ssh").write_text(
        f'#!/bin/sh\nexec {shutil.which("ssh")} -F {folder}/ssh_config "$@"\n'
    )
    ssh.chmod(0o755)
    Path("/run/sshd").mkdir(exist_ok=True)
    start("/usr/sbin/sshd", "-D", "-e", "-f", folder / "sshd_config")
    wait_until(
        lambda: subprocess.run([ssh, "-oBatchMode=yes", "a", "true"], capture_output=True).returncode == 0
    )
    return ssh.parent
