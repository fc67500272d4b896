import json
import os
import signal
import subprocess
import sys
import time
from contextlib import nullcontext

import dask
import pytest
import xarray as xr
from runs import (
    QUICK,
    QUICK_FLAGS,
    Script,
    assert_same,
    interrupt,
    interrupted,
    small,
    staging_everything,
)

import dcnn
from dcnn.data.training import TrainingSet
from dcnn.engine import workspace
from dcnn.io.arrays import writing
from dcnn.jobs import session


@pytest.fixture(scope="module")
def unbroken():
    return dcnn.complete(small(), **QUICK)


@pytest.fixture
def paths(tmp_path):
    """An input, an output, and the checkpoint that goes with them."""
    small().to_netcdf(tmp_path / "in.nc")
    return tmp_path / "in.nc", tmp_path / "out.zarr", tmp_path / "out.zarr.dcnn"


@pytest.mark.parametrize("stage", ["stage", "low-rank fit", "final fit", "write"])
def test_a_run_resumes_from_any_stage_and_leaves_only_its_output(paths, unbroken, stage):
    source, output, _ = paths
    with staging_everything():
        interrupted(source, output, stage, nth=2)
        assert not output.exists()
        summary = dcnn.complete(source, output, **QUICK).summary
    assert summary["resumed"]
    assert summary["passes"] <= unbroken.summary["passes"] + 3  # staging and writing; no refit
    assert_same(output, unbroken.filled)
    assert sorted(os.listdir(output.parent)) == ["in.nc", "out.zarr"]


def test_a_run_that_ends_before_its_first_state_still_counts_as_resumed(paths):
    interrupted(*paths[:2], "stage", nth=1)
    assert dcnn.complete(*paths[:2], **QUICK).summary["resumed"]


def test_sigterm_saves_and_exits(paths, unbroken):
    source, output, checkpoint = paths
    command = [sys.executable, "-m", "dcnn", "complete", source, "-o", output, *QUICK_FLAGS]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        next(line for line in process.stderr if "% low-rank fit" in line)
        process.send_signal(signal.SIGTERM)
        assert "resumes" in process.stderr.read()
    assert process.returncode == 1
    assert list(checkpoint.glob("states/*/*.npz"))
    assert dcnn.complete(source, output, **QUICK).summary["resumed"]
    assert_same(output, unbroken.filled)


@pytest.mark.parametrize("victim", ["dcnn-run.json", "states/*/*.0.npz", "states/*/*.npz"])
def test_a_damaged_checkpoint_costs_time_only(paths, unbroken, victim):
    source, output, checkpoint = paths
    interrupted(source, output, "write", nth=4)
    for file in checkpoint.glob(victim):
        os.truncate(file, file.stat().st_size // 2)
    dcnn.complete(source, output, **QUICK)
    assert_same(output, unbroken.filled)


def test_a_store_that_is_started_again_is_written_again(paths, unbroken):
    source, output, checkpoint = paths
    interrupted(source, output, "write", nth=4)
    (started,) = (f for f in checkpoint.glob("states/*/*") if b'["store"' in f.read_bytes())
    started.unlink()
    dcnn.complete(source, output, **QUICK)
    assert_same(output, unbroken.filled)


def test_an_emptied_staged_file_is_noticed_and_staged_again(paths, unbroken):
    source, output, checkpoint = paths
    with staging_everything():
        interrupted(source, output)
        os.truncate(next(checkpoint.glob("staged/*/*")), 0)
        with pytest.raises(dcnn.RunError, match="lost or damaged"):
            dcnn.complete(source, output, **QUICK)
        dcnn.complete(source, output, **QUICK)
    assert_same(output, unbroken.filled)


def test_other_settings_input_or_version_are_refused_until_overwrite(paths, monkeypatch):
    source, output, checkpoint = paths
    interrupted(source, output)
    assert json.loads((checkpoint / "dcnn-run.json").read_text())["format"] == 1
    with pytest.raises(dcnn.InputError, match="other settings"):
        dcnn.complete(source, output, seed=1, **QUICK)
    with monkeypatch.context() as patch:
        patch.setattr(workspace, "__version__", "99")
        with pytest.raises(dcnn.InputError, match=f"from dcnn {dcnn.__version__}"):
            dcnn.complete(source, output, **QUICK)
    (small() + 1).to_netcdf(source.with_name("new.nc"))
    source.with_name("new.nc").replace(source)
    with pytest.raises(dcnn.InputError, match="another input"):
        dcnn.complete(source, output, **QUICK)
    assert not dcnn.complete(source, output, overwrite=True, **QUICK).summary["resumed"]


def test_two_runs_cannot_share_a_checkpoint(paths, unbroken):
    def second():
        with pytest.raises(dcnn.InputError, match="Another run"):
            dcnn.complete(*paths[:2], **QUICK)

    dcnn.complete(*paths[:2], watcher=Script("low-rank fit", second), **QUICK)
    assert_same(paths[1], unbroken.filled)


def test_a_missing_scheduler_keeps_an_old_checkpoint_and_leaves_no_new_one(paths):
    source, output, checkpoint = paths
    absent = source.with_name("scheduler.json")
    with pytest.raises(dcnn.InputError, match="Start the scheduler"):
        dcnn.complete(source, output, scheduler_file=absent, **QUICK)
    assert not checkpoint.exists()
    interrupted(source, output)
    with pytest.raises(dcnn.InputError, match="Start the scheduler"):
        dcnn.complete(source, output, scheduler_file=absent, **QUICK)
    assert list(checkpoint.glob("states/*/*.npz"))


def test_a_checkpoint_is_private_and_only_its_own_files_are_deleted(paths):
    source, output, _ = paths
    folder = source.with_name("run[1]")
    folder.mkdir()
    (folder / "notes.txt").write_text("mine")
    with staging_everything():
        interrupted(source, output, "write", nth=2, checkpoint=folder)
        own = [path for path in folder.iterdir() if path.name != "notes.txt"]
        assert len(own) == 4
        assert not any(path.stat().st_mode & 0o077 for path in own)
        dcnn.complete(source, output, checkpoint=folder, **QUICK)
    assert os.listdir(folder) == ["notes.txt"]


def test_a_checkpoint_inside_an_input_or_the_output_is_refused(tmp_path):
    source, output = tmp_path / "in.zarr", tmp_path / "out.zarr"
    small().to_zarr(source, consolidated=False)
    for home, reason in [(source, "alter an input"), (output, "inside the output")]:
        with pytest.raises(dcnn.InputError, match=reason):
            dcnn.complete(source, output, checkpoint=home / "run")
        assert not (home / "run").exists()


def test_temporary_scratch_is_announced_and_removed(tmp_path, unbroken):
    with staging_everything(), dask.config.set({"temporary-directory": str(tmp_path)}):
        result = dcnn.complete(small().chunk(a=5), watcher=(script := Script()), **QUICK)
    assert any(str(tmp_path) in note for note in script.notes)
    assert not os.listdir(tmp_path)
    assert abs(result.filled - unbroken.filled).tensor.max() < 1e-4


@pytest.mark.parametrize("name", ["out.zarr", "out.nc"])
def test_a_crash_after_the_output_appears_can_be_rerun(paths, unbroken, monkeypatch, name):
    source, output, publish = paths[0], paths[0].with_name(name), writing.publish
    with monkeypatch.context() as patch:
        patch.setattr(writing, "publish", lambda *names: (publish(*names), interrupt()))
        interrupted(source, output, stage=None)
    with pytest.raises(dcnn.InputError, match="exists"):  # it is not another run's to replace
        dcnn.complete(source, output, checkpoint=source.with_name("other"), seed=1, **QUICK)
    assert dcnn.complete(source, output, **QUICK).summary["resumed"]
    assert_same(output, unbroken.filled)
    assert sorted(os.listdir(output.parent)) == ["in.nc", name]


@pytest.mark.parametrize("moment", [9, 27, 50])
def test_a_kill_within_a_step_keeps_its_slow_passes(paths, monkeypatch, moment):
    """Each pass here is made slow, and nothing is saved on the way out."""
    source, output, checkpoint = paths
    expected, reduce, reads = dcnn.complete(source, **QUICK), TrainingSet._reduce, []

    def slowly(data, label, *rest):
        reads.append(label)
        if len(reads) == limit:
            interrupt()
        time.sleep(0.002)
        return reduce(data, label, *rest)

    monkeypatch.setattr(TrainingSet, "_reduce", slowly)
    monkeypatch.setattr(session, "_saving", lambda *_: nullcontext())
    with dask.config.set({"dcnn.journal-every": "0s"}):
        limit = 0
        dcnn.complete(source, source.with_name("unbroken.zarr"), **QUICK)
        in_all, limit = len(reads), moment
        reads.clear()
        interrupted(source, output, stage=None)
        dcnn.complete(source, output, **QUICK)
    assert len(reads) <= in_all + 2
    assert_same(output, expected.filled)
    assert not checkpoint.exists()


def test_a_crash_between_several_outputs_can_be_rerun(tmp_path, monkeypatch):
    inputs = [tmp_path / "tensor.nc", tmp_path / "matrix.csv"]
    data = small().assign_coords(a=[f"site {n}" for n in range(12)])
    data[["tensor"]].to_netcdf(inputs[0])
    data.matrix.to_pandas().add_prefix("assay ").to_csv(inputs[1])
    folder, extras = (
        f"{tmp_path}/out/",
        {"model": tmp_path / "m.nc", "report": tmp_path / "r.html", "index": ["a"]},
    )
    with monkeypatch.context() as patch:
        patch.setattr(dcnn.Result, "report", lambda *_, **__: interrupt())
        interrupted(inputs, folder, stage=None, **extras)
    assert (tmp_path / "m.nc").exists()
    assert dcnn.complete(inputs, folder, **QUICK, **extras).summary["resumed"]
    assert sorted(os.listdir(folder)) == ["matrix.csv", "tensor.nc"]
    assert sorted(os.listdir(tmp_path)) == ["m.nc", "matrix.csv", "out", "r.html", "tensor.nc"]


@pytest.mark.parametrize("stage_above", ["1B", "1GB"])
def test_a_lazily_changed_array_does_not_resume(tmp_path, stage_above):
    data, output = small().chunk(a=1), tmp_path / "out.zarr"
    changed = data.assign(tensor=data.tensor + 50 * (data.a == data.a[3]))
    with dask.config.set({"dcnn.stage-above": stage_above}):
        interrupted(data, output, "write", nth=1)
        with pytest.raises(dcnn.InputError, match="another input"):
            dcnn.complete(changed, output, **QUICK)
        assert not dcnn.complete(changed, output, overwrite=True, **QUICK).summary["resumed"]
    assert abs(xr.load_dataset(output).tensor - changed.tensor).max() == 0


def test_what_passes_through_is_written_as_it_is_at_the_rerun(tmp_path):
    data = small().assign(qc=lambda data: xr.zeros_like(data.tensor, "i1")).chunk(a=1)
    interrupted(data, tmp_path / "out.zarr", "publish", nth=1)
    changed = data.assign(qc=data.qc + 1)
    assert dcnn.complete(changed, tmp_path / "out.zarr", **QUICK).summary["resumed"]
    assert (xr.load_dataset(tmp_path / "out.zarr").qc == 1).all()
