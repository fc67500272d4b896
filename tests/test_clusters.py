import importlib.util
import multiprocessing
import os
import socket
import subprocess

import dask
import numpy as np
import pytest
import xarray as xr
import yaml
from distributed import Client, LocalCluster, get_task_stream
from runs import QUICK, Script, assert_same, interrupted, small, staging_everything
from test_predictors import series

import dcnn
from dcnn.engine.cluster import local_cluster
from dcnn.engine.scheduler import add_task
from pipelines.scale.processes import RECIPES, separate_cluster, stop
from pipelines.synthetic import coupled


@pytest.fixture(scope="module")
def expected():
    return dcnn.complete(small(), **QUICK).filled


def test_resources_do_not_change_the_answer_and_both_workers_contract(client):
    data = coupled(1, shape=(70, 60, 50), rank=2, observed=0.5).data  # two blocks
    alone = dcnn.complete(data, rank=2).filled
    with staging_everything():
        starved = dcnn.complete(data.chunk(a=1), rank=2, memory_limit="360MB").filled
        with get_task_stream(client) as stream:
            spread = dcnn.complete(data.chunk(a=9, b=25, c=7), rank=2, client=client).filled
    assert len({task["worker"] for task in stream.data if "contract" in str(task["key"])}) == 2
    xr.testing.assert_allclose(starved, alone, atol=1e-4)
    xr.testing.assert_allclose(spread, alone, atol=1e-4)


def test_a_result_outlives_its_cluster_and_may_resume_a_run_from_another(tmp_path, expected):
    data = small().chunk(a=5)
    with staging_everything():
        interrupted(data, None, "final fit", nth=1, checkpoint=tmp_path / "run")
        result = dcnn.complete(data, checkpoint=tmp_path / "run", workers=1, **QUICK)
    assert result.summary["resumed"]
    assert not (tmp_path / "run").exists()
    xr.testing.assert_allclose(result.filled.compute(), expected, atol=1e-4)


def test_workers_may_come_late_and_be_replaced_but_a_lost_scheduler_ends_the_run(
    tmp_path, expected
):
    with separate_cluster(tmp_path) as (cluster, scheduler):
        settings = QUICK | {"scheduler_file": cluster.file}
        with (
            dask.config.set({"dcnn.worker-timeout": "100ms"}),
            pytest.raises(dcnn.RunError, match="No worker joined"),
        ):
            dcnn.complete(small(), **settings)
        first = cluster.start("worker.sh", "--no-nanny")

        def replace():
            stop(first)
            cluster.start("worker.sh", "--no-nanny")

        script = Script("low-rank fit", replace, nth=3)
        dcnn.complete(small(), tmp_path / "out.zarr", watcher=script, **settings)
        assert_same(tmp_path / "out.zarr", expected)

        script = Script("low-rank fit", lambda: stop(scheduler))
        with (
            dask.config.set({"distributed.comm.timeouts.connect": "1s"}),
            pytest.raises(dcnn.RunError, match="resumes"),
        ):
            dcnn.complete(small(), tmp_path / "again.zarr", watcher=script, **settings)
    assert dcnn.complete(small(), tmp_path / "again.zarr", **QUICK).summary["resumed"]


def test_a_tls_cluster_works_and_listens_on_loopback_only(tmp_path, expected):
    subprocess.run([RECIPES / "certificates.sh", tmp_path], check=True, capture_output=True)
    config = tmp_path / "tls.yaml"
    merged = dask.config.merge(dask.config.config, yaml.safe_load(config.read_text()))
    with separate_cluster(tmp_path, DASK_CONFIG=str(config)) as (cluster, scheduler):
        worker = cluster.start("worker.sh")
        assert "tls://" in cluster.file.read_text()
        with pytest.raises(dcnn.InputError, match="certificates"):
            dcnn.complete(small(), scheduler_file=cluster.file, **QUICK)
        with dask.config.set({"distributed.comm": merged["distributed"]["comm"]}):
            result = dcnn.complete(small(), scheduler_file=cluster.file, **QUICK)
        sockets = [s for p in (scheduler, worker, *worker.children()) for s in p.net_connections()]
    assert {s.laddr.ip for s in sockets if s.status == "LISTEN"} == {"127.0.0.1"}
    xr.testing.assert_allclose(result.filled, expected, atol=1e-4)


def test_a_worker_with_another_dcnn_or_none_is_named(tmp_path):
    sources = {"old": "__version__ = '0.0.1'", "bare": "raise ImportError"}
    with separate_cluster(tmp_path) as (cluster, _):
        for (name, source), complaint in zip(sources.items(), ["has dcnn 0.0.1", "lacks dcnn"]):
            (tmp_path / name).mkdir()
            (tmp_path / name / "dcnn.py").write_text(source)
            flags = ("--no-nanny", "--name", name)
            worker = cluster.start("worker.sh", *flags, PYTHONPATH=str(tmp_path / name))
            with pytest.raises(dcnn.InputError, match=f"Worker {name} .*{complaint}"):
                dcnn.complete(small(), scheduler_file=cluster.file, **QUICK)
            stop(worker)


def test_a_worker_that_cannot_see_the_checkpoint_is_named(client, tmp_path):
    with pytest.raises(dcnn.InputError, match=r"Worker \d .* cannot see memory://"):
        # Like a laptop's disk, this file system exists on the driver alone.
        dcnn.complete(
            small(), tmp_path / "out.zarr", checkpoint="memory://run", client=client, **QUICK
        )


def test_an_unreachable_scheduler_is_reported():
    with socket.socket() as deaf, dask.config.set({"distributed.comm.timeouts.connect": "200ms"}):
        deaf.bind(("127.0.0.1", 0))
        with pytest.raises(dcnn.InputError, match="Cannot reach"):
            dcnn.complete(small(), scheduler=f"tcp://127.0.0.1:{deaf.getsockname()[1]}")


def test_a_task_that_kills_its_workers_is_explained():
    def fatal(chunk):
        import os

        os._exit(1)

    data = small().tensor.chunk()
    data.data = data.data.map_blocks(fatal, meta=np.empty((0, 0, 0)))
    with (
        dask.config.set({"distributed.scheduler.allowed-failures": 0}),
        local_cluster(1) as cluster,
        Client(cluster, set_as_default=False) as own,
        staging_everything(),
        pytest.raises(dcnn.RunError, match="--memory-limit"),
    ):
        dcnn.complete(data, client=own)


def test_the_slurm_recipe_makes_a_sound_job_script():
    from dask_jobqueue.slurm import SLURMJob

    spec = importlib.util.spec_from_file_location("slurm", RECIPES / "slurm.py")
    spec.loader.exec_module(recipe := importlib.util.module_from_spec(spec))
    script = SLURMJob(
        "tls://127.0.0.1:1", "job", **recipe.job_settings("normal", "lo")
    ).job_script()
    subprocess.run(["bash", "-n"], input=script, text=True, check=True)
    for part in ("#SBATCH -p normal", "--nthreads 1", "--lifetime 3150s", "--interface lo"):
        assert part in script


def test_neither_the_client_nor_the_scheduler_keeps_old_passes(client):
    def kept(dask_scheduler):
        comms = dask_scheduler.stream_comms.values()
        return [len(comm.recent_message_log) for comm in comms]

    dcnn.complete(small(), client=client, **QUICK)
    assert client.run_on_scheduler(kept) == [0, 0]
    assert not client.scheduler_comm.recent_message_log


def test_light_fits_run_whole_in_few_rounds_with_the_same_answer(client):
    with get_task_stream(client) as stream:
        spread = dcnn.complete(series(), client=client)
    alone, labels = dcnn.complete(series()), [task["key"][0] for task in stream.data]
    assert len(labels) < 60 and any("candidate" in label for label in labels)
    assert not any("moments" in label for label in labels)
    xr.testing.assert_allclose(spread.dataset, alone.dataset, atol=1e-5)


@pytest.mark.parametrize("name", ["out.zarr", "out.nc"])
@pytest.mark.parametrize("kind", ["persisted", "p2p"])
def test_arrays_that_only_a_cluster_can_compute_are_written(client, tmp_path, expected, kind, name):
    data = small().assign(qc=lambda data: data.tensor.isnull().astype("i1")).chunk(a=3)
    with client.as_current(), dask.config.set({"array.rechunk.method": "p2p"}):
        data = client.persist(data) if kind == "persisted" else data.chunk(a=-1, b=2)
        result = dcnn.complete(data, tmp_path / name, client=client, **QUICK)
        result.write(tmp_path / f"again-{name}")
    for own in (name, f"again-{name}"):
        assert_same(tmp_path / own, expected.assign(qc=small().tensor.isnull().astype("i1")))


def test_an_adaptive_cluster_is_asked_for_its_first_worker():
    loopback = {"protocol": "tcp", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(0, processes=False, threads_per_worker=1, **loopback) as cluster,
        Client(cluster, set_as_default=False) as own,
        dask.config.set({"dcnn.worker-timeout": "30s"}),
    ):
        cluster.adapt(minimum=0, maximum=1, interval="100ms")
        assert dcnn.complete(small(), client=own, **QUICK).names


def test_own_workers_leave_the_environment_as_it_was(monkeypatch):
    for name in ("OMP_NUM_THREADS", "MALLOC_TRIM_THRESHOLD_", "PYTHONHASHSEED"):
        monkeypatch.delenv(name, raising=False)
    before = dict(os.environ)
    dcnn.complete(small(), workers=1, **QUICK)
    assert dict(os.environ) == before


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_process_has_keys_of_its_own():
    context = multiprocessing.get_context("fork")
    key, queue = add_task({}, "any", int).key, context.SimpleQueue()
    child = context.Process(target=lambda: queue.put(add_task({}, "any", int).key))
    child.start()
    assert queue.get()[0] != key[0]
    child.join()


@pytest.mark.parametrize(("code", "attempts"), [(0, 1), (1, 5), (2, 1)])
def test_the_kubernetes_job_retries_failures_but_not_bad_input(code, attempts):
    command = [RECIPES / "kubernetes/retry.sh", "sh", "-c", f"echo; exit {code}"]
    ran = subprocess.run(command, env=os.environ | {"RETRY_PAUSE": "0"}, capture_output=True)
    assert (ran.returncode, len(ran.stdout)) == (code, attempts)
