"""Fill a data set on SLURM workers that are replaced as they reach their walltime.

    python cluster/slurm.py INPUT OUTPUT --queue normal --interface ib0 --jobs 64

INPUT and OUTPUT must lie on a file system that the nodes share. The same command again resumes.
"""

import argparse
from typing import Any

import dask
from dask_jobqueue import SLURMCluster
from distributed import Client

import dcnn


def job_settings(queue: str, interface: str, minutes: int = 60) -> dict[str, Any]:
    seconds = 60 * minutes
    spare = max(seconds // 12, 20)  # to start, and to hand results on
    return {
        "queue": queue,
        "interface": interface,
        # One worker a job: Dask never replaces a job that had several.
        "cores": 1,
        "processes": 1,
        "memory": "2GB",
        "walltime": str(minutes),
        "local_directory": "${TMPDIR:-/tmp}",
        "job_script_prologue": [  # see worker.sh
            "export MALLOC_MMAP_THRESHOLD_=33554432 MALLOC_TRIM_THRESHOLD_=134217728"
        ],
        # Workers hand their results on and retire before SLURM kills them.
        "worker_extra_args": [
            *("--lifetime", f"{seconds - spare * 3 // 2}s", "--lifetime-stagger", f"{spare // 2}s"),
            *("--dashboard-address", "127.0.0.1:0"),
        ],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("input")
    parser.add_argument("output")
    parser.add_argument("--queue", required=True)
    parser.add_argument("--interface", required=True, help="the nodes' private network")
    parser.add_argument("--jobs", type=int, default=32, help="each is one worker")
    parser.add_argument("--minutes", type=int, default=60, help="the walltime of a job")
    arguments = parser.parse_args()

    dask.config.set({"dcnn.worker-timeout": "24h"})  # the queue may be long
    cluster = SLURMCluster(
        **job_settings(arguments.queue, arguments.interface, arguments.minutes),
        security=True,  # TLS with keys for this run only: other users share the network
        scheduler_options={"dashboard_address": "127.0.0.1:0"},
    )
    with cluster, Client(cluster) as client:
        # Unlike scale(), adapt() replaces the jobs that end.
        cluster.adapt(minimum_jobs=arguments.jobs, maximum_jobs=arguments.jobs)
        print(dcnn.complete(arguments.input, arguments.output, client=client).summary)


if __name__ == "__main__":
    main()
