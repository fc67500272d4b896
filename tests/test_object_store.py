import http.server
import os
import threading
import time
from functools import partial

import dask
import pytest
import s3fs
import xarray as xr
from moto.server import ThreadedMotoServer
from runs import QUICK, QUICK_FLAGS, Script, assert_same, interrupted, small, staging_everything

import dcnn
from dcnn.engine.files import Place
from dcnn.io import publishing
from pipelines.scale.processes import separate_cluster

SECRET = "dummy-secret-for-this-test"


@pytest.fixture(scope="module")
def s3():
    """An S3 server on loopback with a bucket `data`, which holds `in.zarr`."""
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    environment = {
        "AWS_ENDPOINT_URL": "http://{}:{}".format(*server.get_host_and_port()),
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    with pytest.MonkeyPatch.context() as patch:
        for name, value in environment.items():
            patch.setenv(name, value)
        fs = s3fs.S3FileSystem(use_listings_cache=False)
        fs.mkdir("data")
        small().to_zarr("s3://data/in.zarr", consolidated=False)
        yield fs
    s3fs.S3FileSystem.clear_instance_cache()
    server.stop()


@pytest.fixture(scope="module")
def expected():
    return dcnn.complete(small(), **QUICK).filled


def test_everything_may_lie_in_a_bucket_and_no_secret_follows(s3, expected, tmp_path, cli):
    source, output = "s3://data/in.zarr", "s3://data/out.zarr"
    with staging_everything(), separate_cluster(tmp_path) as (cluster, _):
        cluster.start("worker.sh", "--no-nanny")
        interrupted(source, output, "final fit", nth=1)
        assert s3.find("data/out.zarr.dcnn/staged") and not s3.exists("data/out.zarr")
        stored = s3.cat(s3.find("data"))
        ran = cli("complete", source, "-o", output, "--scheduler-file", cluster.file, *QUICK_FLAGS)
    assert ran.returncode == 0 and "resumed" in ran.stdout
    assert_same(output, expected)
    assert s3.ls("data") == ["data/in.zarr", "data/out.zarr"]
    texts = [
        *stored.values(),
        *s3.cat(s3.find("data")).values(),
        (ran.stdout + ran.stderr).encode(),
    ]
    assert not any(SECRET.encode() in text for text in texts)


def test_netcdf_goes_in_and_out_of_a_bucket(s3, expected, tmp_path):
    s3.mkdir("files")
    small().to_netcdf(tmp_path / "in.nc")
    s3.put_file(tmp_path / "in.nc", "files/in.nc")
    dcnn.complete("s3://files/in.nc", "s3://files/out.nc", checkpoint=tmp_path / "run", **QUICK)
    s3.get_file("files/out.nc", tmp_path / "out.nc")
    assert_same(tmp_path / "out.nc", expected)


def test_a_half_copied_store_does_not_open_and_is_finished_by_a_rerun(
    s3, expected, tmp_path, monkeypatch
):
    s3.mkdir("half")
    output, copy = "s3://half/out.zarr", publishing._copy_file

    def failing(source, target):
        if target.path.endswith("tensor/c/0/0/0"):
            raise ConnectionError("cut off")
        copy(source, target)

    with monkeypatch.context() as patch, pytest.raises(dcnn.RunError, match="cut off"):
        patch.setattr(publishing, "_copy_file", failing)
        dcnn.complete(small(), output, checkpoint=tmp_path, **QUICK)
    with pytest.raises(FileNotFoundError):
        xr.open_zarr(output)
    dcnn.complete(small(), output, checkpoint=tmp_path, **QUICK)
    assert_same(output, expected)


def test_a_live_lease_keeps_a_second_run_out_and_a_dead_one_does_not(s3, expected, tmp_path):
    s3.mkdir("leases")
    settings = QUICK | {"checkpoint": "s3://leases/run"}

    def second():
        with pytest.raises(dcnn.InputError, match="Another run"):
            dcnn.complete(small(), **settings)

    (Place.of("s3://leases/run") / "dcnn-run.lock").write(b"of a killed run")
    with dask.config.set({"dcnn.lease": "2s"}):
        dcnn.complete(small(), tmp_path / "out.zarr", watcher=Script("write", second), **settings)
    assert_same(tmp_path / "out.zarr", expected)
    assert not s3.find("leases")


def test_a_run_that_lost_its_lease_stops_and_leaves_all_to_the_other(s3, tmp_path):
    s3.mkdir("lost")
    lock = Place.of("s3://lost/run") / "dcnn-run.lock"

    def stand_still():
        for _ in range(8):
            lock.write(b"of another run")
            time.sleep(0.05)

    script = Script("final fit", stand_still)
    with dask.config.set({"dcnn.lease": "0.3s"}), pytest.raises(dcnn.RunError, match="took over"):
        dcnn.complete(
            small(), tmp_path / "o.zarr", checkpoint="s3://lost/run", watcher=script, **QUICK
        )
    assert lock.read() == b"of another run" and s3.find("lost/run/states")


def test_a_server_may_refuse_a_held_lock_in_its_own_words(s3, monkeypatch):
    def vaguely(error, *rest, **settings):
        getattr(error, "response", {}).get("Error", {}).pop("Condition", None)
        return translate(error, *rest, **settings)

    translate = s3fs.core.translate_boto_error
    monkeypatch.setattr(s3fs.core, "translate_boto_error", vaguely)
    s3.mkdir("vague")
    s3.pipe_file("vague/run/dcnn-run.lock", b"of a killed run")
    with dask.config.set({"dcnn.lease": "0.5s"}):
        assert dcnn.complete(small(), checkpoint="s3://vague/run", **QUICK).names


def test_a_bucket_is_listed_afresh_and_takes_patterns(s3, tmp_path):
    s3.mkdir("fresh")
    for name in ("tensor", "matrix"):
        small()[[name]].to_zarr(tmp_path / "in.zarr", mode="a", consolidated=False)
        s3.put(f"{tmp_path}/in.zarr/", "fresh/in.zarr/", recursive=True)
        assert name in dcnn.inspect("s3://fresh/in.zarr")["variables"]
    assert len(dcnn.inspect("s3://fresh/*.zarr")["variables"]) == 2


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize("version", [2, 3])
def test_a_consolidated_store_is_read_from_a_server_that_lists_nothing(tmp_path, expected, version):
    class Handler(http.server.SimpleHTTPRequestHandler):
        def list_directory(self, path):
            self.send_error(404)

    small().to_zarr(tmp_path / "in.zarr", zarr_format=version)
    with http.server.ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(Handler, directory=tmp_path)
    ) as web:
        threading.Thread(target=web.serve_forever, daemon=True).start()
        dcnn.complete(f"http://127.0.0.1:{web.server_port}/in.zarr", tmp_path / "out.zarr", **QUICK)
        web.shutdown()
    assert_same(tmp_path / "out.zarr", expected)


@pytest.mark.parametrize(
    ("source", "output", "complaint"),
    [
        ("s3://data/none.zarr", "out.zarr", "does not exist"),
        ("s3://data/in.zarr", "s3://none/out.zarr", "bucket none"),
        ("s3://data/in.zarr", "s3://data/in.zarr/out.zarr", "alter an input"),
        (f"s3://dummy:{SECRET}@data/in.zarr", "out.zarr", "no credentials"),
    ],
)
def test_bad_addresses_are_refused(s3, cli, tmp_path, monkeypatch, source, output, complaint):
    monkeypatch.chdir(tmp_path)
    ran = cli("complete", source, "-o", output)
    assert ran.returncode == 2 and complaint in ran.stderr and SECRET not in ran.stderr
    assert not os.listdir(tmp_path)
