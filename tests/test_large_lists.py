"""Lists of cells that stay in their files, and rows that the workers solve."""

import dask
import numpy as np
import pandas as pd
import pytest
from runs import Script, interrupt

import dcnn
from dcnn.data import excerpts, tiling
from dcnn.ensemble import study
from dcnn.io.tables import sheets
from dcnn.io.tables.table import Table
from pipelines.scale.ratings import Ratings

INDEX = ["user", "item", "week"]
QUICK = {"index": INDEX, "rank": 2, "until": "convex"}


@pytest.fixture(autouse=True)
def small_parts(monkeypatch):
    monkeypatch.setattr(sheets, "PART_BYTES", 2**14)
    monkeypatch.setattr(tiling, "SHELVED_BLOCK", 2**10)
    with dask.config.set({"dcnn.list-above": "1B"}):
        yield


def few(cells=6000):
    frame = Ratings.drawn((300, 40, 6), rank=1, parts=1).part(0, cells, blank=0.05)[0]
    return frame.assign(note=np.where(frame.index % 7, "", 'two\nlines, "quoted"'))


def in_memory(*arguments, **settings):
    with dask.config.set({"dcnn.list-above": "1TB"}):
        return dcnn.complete(*arguments, **settings)


def save(frame, path):
    if path.suffix == ".tns":
        frame[[*INDEX, "rating"]].to_csv(path, sep=" ", header=False, index=False, na_rep="nan")
    elif path.name == "hive":
        frame.to_parquet(path, partition_cols=["week"])
    elif path.suffix == ".parquet":
        frame.to_parquet(path, row_group_size=500)
    else:
        text = frame.to_csv(index=False, sep=";", decimal=",", lineterminator="\r\n")
        path.write_text("\ufeffRatings\r\n" + text + "\r\n", "utf-8", newline="")
    return path


def read(path):
    if path.suffix == ".tns":
        return pd.read_csv(path, sep=" ", header=None)
    if path.suffix == ".parquet":
        return pd.read_parquet(path)
    has_title = "Ratings" in path.read_text("utf-8")[:10]
    return pd.read_csv(path, **({"sep": ";", "decimal": ",", "skiprows": 1} if has_title else {}))


@pytest.mark.parametrize(
    ("name", "suffix"),
    [
        ("in.csv", ".csv"),
        ("in.csv", ".parquet"),
        ("in.parquet", ".parquet"),
        ("hive", ".csv"),
        ("in.tns", ".tns"),
    ],
)
def test_a_list_in_parts_comes_out_as_it_does_from_memory(tmp_path, monkeypatch, name, suffix):
    source = save(few(), tmp_path / name)
    whole = in_memory(source, tmp_path / f"whole{suffix}", **QUICK)
    with monkeypatch.context() as patch:
        patch.delattr(Table, "whole")
        result = dcnn.complete(source, tmp_path / f"parts{suffix}", **QUICK)
    assert len(result.inputs[0].tables[0].bulk.parts) > 2
    found, expected = (read(tmp_path / f"{own}{suffix}") for own in ("parts", "whole"))
    pd.testing.assert_frame_equal(found, expected, atol=0.02)
    pd.testing.assert_frame_equal(result.filled, whole.filled, atol=0.02)
    for key in ("roles", "blanks_left"):
        assert result.summary[key] == whole.summary[key]
    for found, expected in zip(*(own.summary["variables"].values() for own in (result, whole))):
        assert (found["observed"], found["filled"]) == (expected["observed"], expected["filled"])


def test_a_folder_of_files_with_two_columns_and_a_side_table_on_workers(tmp_path, client):
    frame = few().assign(
        count=lambda own: (10 * own.rating).round().shift(fill_value=0).astype("Int64")
    )
    frame.loc[:2500, "count"] = frame["count"].fillna(0)  # the first files have no blank there
    (tmp_path / "in").mkdir()
    for number, part in frame.groupby(frame.index // 1500):
        part.to_parquet(tmp_path / f"in/{number}.parquet", index=False)
    side = pd.DataFrame({"user": np.arange(400, 0, -1), "age": np.linspace(20, 60, 400)})
    side.loc[5, "age"] = np.nan
    inputs = [tmp_path / "in", side]
    in_memory(inputs, f"{tmp_path}/whole/", **QUICK)
    result = dcnn.complete(
        inputs, f"{tmp_path}/parts/", client=client, report=tmp_path / "r.html", **QUICK
    )
    assert result.inputs[0].tables[0].bulk
    for file in (tmp_path / "whole").iterdir():
        pd.testing.assert_frame_equal(
            read(tmp_path / "parts" / file.name), read(file), check_dtype=False, atol=0.3
        )


def test_faults_are_named_by_their_line_and_their_labels(tmp_path):
    frame = few().round().astype({"rating": "Int64"}).astype({"rating": object})
    frame.loc[3500, "rating"] = "oops"
    line = 3503 + "".join(frame.note[:3500]).count("\n")
    with pytest.raises(dcnn.InputError, match=f"line {line}: 'oops'"):
        dcnn.complete(save(frame, tmp_path / "a.csv"), **QUICK)
    frame = few()
    twin = frame.dropna().iloc[[3000]]
    cell = ", ".join(f"{name}={twin[name].item()}" for name in INDEX)
    with pytest.raises(dcnn.InputError, match=f"'rating' at {cell} twice"):
        dcnn.complete(save(pd.concat([frame, twin.assign(rating=9)]), tmp_path / "b.csv"), **QUICK)
    assert (
        len(dcnn.complete(save(pd.concat([frame, twin]), tmp_path / "c.csv"), **QUICK).filled)
        == len(frame) + 1
    )


@pytest.mark.parametrize("stage", ["stage", "write"])
def test_it_resumes_even_if_scratch_files_are_lost(tmp_path, stage):
    source, output = save(few(), tmp_path / "in.parquet"), tmp_path / "out.parquet"
    with pytest.raises(KeyboardInterrupt):
        dcnn.complete(source, output, watcher=Script(stage, interrupt, 3), **QUICK)
    lost = "staged/0/part-0" if stage == "stage" else "output/write-0/0.parquet"
    (tmp_path / "out.parquet.dcnn" / lost).unlink()
    if stage == "stage":
        with pytest.raises(dcnn.RunError, match="lost or damaged"):
            dcnn.complete(source, output, **QUICK)
    assert dcnn.complete(source, output, **QUICK).summary["resumed"]
    dcnn.complete(source, tmp_path / "unbroken.parquet", **QUICK)
    pd.testing.assert_frame_equal(read(output), read(tmp_path / "unbroken.parquet"))


def test_two_long_dimensions_are_solved_in_shards_wherever_that_runs(tmp_path, monkeypatch, client):
    monkeypatch.setattr(excerpts, "CELLS", 30_000)
    monkeypatch.setattr(excerpts, "LONG", 1000)
    monkeypatch.setattr(sheets, "PART_BYTES", 2**21)
    monkeypatch.setattr(tiling, "SHELVED_BLOCK", 2**16)
    frame, truth = Ratings.drawn((8000, 1500, 10), rank=1, parts=1).part(0, 300_000)
    is_blank, wild = frame.rating.isna(), frame.dropna().index[::5000]
    frame.loc[wild, "rating"] += 30
    frame.to_parquet(source := tmp_path / "in.parquet", row_group_size=50_000)
    result = dcnn.complete(source, index=INDEX, model=tmp_path / "model.nc")
    errors = (result.filled.rating - truth)[is_blank]
    assert np.sqrt(np.mean(errors**2)) < 0.06
    noise = 0.1 * np.random.default_rng(0).normal(size=len(errors))
    assert np.mean(abs(errors + noise) < 1.645 * result.std.rating[is_blank]) == pytest.approx(
        0.9, abs=0.03
    )
    assert len(result.suspects) == pytest.approx(len(wild), rel=0.1)
    said = dcnn.load_model(tmp_path / "model.nc").predict("rating", **frame[is_blank][INDEX])
    np.testing.assert_allclose(said.values, result.filled.rating[is_blank], atol=1e-4)

    with pytest.raises(KeyboardInterrupt):
        dcnn.complete(
            source, tmp_path / "out.parquet", index=INDEX, watcher=Script("final fit", interrupt, 3)
        )
    dcnn.complete(source, tmp_path / "out.parquet", index=INDEX, client=client)
    np.testing.assert_allclose(
        read(tmp_path / "out.parquet").rating, result.filled.rating, atol=1e-4
    )

    monkeypatch.setattr(study.Study, "cut", lambda *_: None)
    on_the_driver = dcnn.complete(source, index=INDEX).filled.rating - truth
    assert np.mean(errors**2) < 1.1 * np.mean(on_the_driver[is_blank] ** 2)


def test_the_parts_get_their_quantiles(tmp_path):
    source = save(few(), tmp_path / "in.parquet")
    result = dcnn.complete(source, tmp_path / "out.parquet", quantiles=[0.9], **QUICK)
    written = read(tmp_path / "out.parquet")
    np.testing.assert_allclose(written.rating_q90, result.quantile(0.9).rating, rtol=1e-5)
    assert ((written.rating_q90 > written.rating) == (written.rating_filled == 1)).all()
