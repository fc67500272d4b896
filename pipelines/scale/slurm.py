"""Run cluster/slurm.py on a Slurm of one node, on loopback, with jobs of one minute.

It needs root, and Debian's slurmctld, slurmd, slurm-client and munge.
"""

import argparse
import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import psutil
import xarray as xr

import dcnn
from pipelines.scale.figures import Figure
from pipelines.scale.processes import RECIPES, stop

_JOBS = 2
_CONFIG = """
ClusterName=dcnn
SlurmctldHost={host}(127.0.0.1)
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthInfo=socket={folder}/munge.socket
SlurmUser=root
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
NodeName={host} NodeAddr=127.0.0.1 CPUs={jobs} RealMemory=8000
PartitionName=normal Nodes={host} Default=YES
"""


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", type=Path, help="data that take two workers over a minute")


def run(folder: Path, source: Path) -> Iterator[Figure]:
    config, key = folder / "slurm.conf", folder / "munge.key"
    config.write_text(_CONFIG.format(host=socket.gethostname(), folder=folder, jobs=_JOBS))
    key.write_bytes(os.urandom(64))
    key.chmod(0o600)
    settings = {"env": os.environ | {"SLURM_CONF": str(config)}, "cwd": folder}
    files = [f"--{own}-file={folder}/munge.{own}" for own in ("key", "pid", "seed")]
    munge = ["munged", "--foreground", "--force", f"--socket={folder}/munge.socket", *files]
    with ExitStack() as stack:
        for command in (munge, ["slurmctld", "-D"], ["slurmd", "-D"]):
            stack.callback(stop, daemon := psutil.Popen(command, **settings))
            time.sleep(2)
            if any(own.laddr.ip != "127.0.0.1" for own in daemon.net_connections()):
                raise SystemExit(f"{command[0]} listens beyond loopback: see the host's address.")
        flags = ["--queue=normal", "--interface=lo", f"--jobs={_JOBS}", "--minutes=1"]
        recipe = [sys.executable, RECIPES / "slurm.py", source.resolve(), "filled.zarr", *flags]
        began = time.monotonic()
        subprocess.run(recipe, check=True, timeout=3600, **settings)
        yield Figure("seconds", time.monotonic() - began)
        states = subprocess.check_output(["squeue", "-h", "-t", "all", "-o", "%T"], **settings)
    yield Figure("jobs that retired, and were replaced", states.count(b"COMPLETED"))
    yield Figure("jobs that Slurm had to kill", states.count(b"TIMEOUT"))
    found = xr.load_dataset(folder / "filled.zarr", engine="zarr")
    alone = dcnn.complete(source).filled
    difference = np.max([abs(found[name] - own).max().compute() for name, own in alone.items()])
    yield Figure("largest difference from one process", float(difference), 1e-3)
