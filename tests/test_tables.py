import io

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import dcnn
from dcnn.core.cells import Cells
from dcnn.core.options import Options
from dcnn.io.describing import describe
from dcnn.io.reading import open_inputs
from dcnn.io.tables import records

QUICK = {"until": "convex", "rank": 2}
FLAGS = ("--until", "convex", "--rank", 2, "--quiet")


def sensors(days=15):
    """Two stations, six-hourly, with blanks in `temp`."""
    random = np.random.default_rng(0)
    times = pd.date_range("2024-02-20", periods=4 * days, freq="6h")
    frame = pd.MultiIndex.from_product([["north", "south"], times]).to_frame(
        False, ["site", "time"]
    )
    wave = np.sin(np.arange(len(frame)) / 3)
    frame["temp"] = (5 * wave + random.normal(0, 0.1, len(frame))).round(2)
    frame["pressure"] = (1010 + 3 * wave).round(1)
    frame.loc[5::9, "temp"] = np.nan
    return frame.assign(line=np.arange(len(frame)) + 1, zip="01234", remark='calm, "dry"')


def as_text(path, **dialect):
    return pd.read_csv(path, dtype=str, keep_default_na=False, **dialect)


def read(text, tmp_path, **settings):
    (tmp_path / "t.csv").write_text(text, "utf-8", newline="")
    options = Options(**{"index": "site,time"} | settings)
    return open_inputs(tmp_path / "t.csv", options)[0].dataset


@pytest.mark.parametrize("dialect", [{}, {"sep": ";", "decimal": ","}, {"sep": "\t"}])
def test_a_table_comes_back_as_the_same_table(cli, tmp_path, monkeypatch, dialect):
    monkeypatch.setattr(records, "BLOCK_BYTES", 1000)
    source, output = tmp_path / "in.csv", tmp_path / "out.csv"
    sensors().sample(frac=1, random_state=0).to_csv(source, index=False, **dialect)
    assert cli("complete", source, "--index", "site,time", "-o", output, *FLAGS).returncode == 0
    before, after = as_text(source, **dialect), as_text(output, **dialect)
    added = ["temp_std", "temp_filled", "pressure_std", "pressure_filled"]
    assert list(after) == [*before, *added]
    blank = before.temp == ""
    pd.testing.assert_frame_equal(
        after[list(before)].assign(temp=after.temp.mask(blank, "")), before
    )
    numbers = pd.read_csv(output, **dialect)
    assert numbers.temp.dtype == float and numbers.temp.notna().all()
    assert ((numbers.temp_filled > 0) == blank).all() and ((numbers.temp_std > 0) == blank).all()


def test_a_frame_parquet_and_csv_give_one_answer(tmp_path):
    frame = sensors().set_index(["site", "time"])
    frame.to_parquet(tmp_path / "a.parquet")
    frame.to_csv(tmp_path / "b.csv")
    result = dcnn.complete(frame, **QUICK)
    pd.testing.assert_frame_equal(result.filled.where(frame.notna()), frame)
    assert result.summary["variables"]["temp"]["filled"] == frame.temp.isna().sum()
    assert list(result.std) == ["temp", "pressure"] and "temp" in repr(result)
    for name in ("a.parquet", "b.csv"):
        output = tmp_path / "out.parquet"
        dcnn.complete(tmp_path / name, output, index="site,time", overwrite=True, **QUICK)
        np.testing.assert_allclose(pd.read_parquet(output).temp, result.filled.temp, rtol=1e-6)


CLEAN = sensors().to_csv(index=False)
SAVED_OTHERWISE = {
    "title": "Export of 3 March\n\n" + CLEAN,
    "mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "empty rows": CLEAN.replace("\nsouth", "\n,,,,,,\n  \nsouth", 1) + "\n\n",
    "capitals": CLEAN.replace("site,time", "SITE ,Time"),
    "typographic minus": CLEAN.replace(",-", ",−"),
    "day first": sensors().to_csv(index=False, date_format="%d/%m/%Y %H:%M"),
    "month name": sensors().to_csv(index=False, date_format="%b %d, %Y %I:%M %p"),
    "offset": sensors().assign(time=lambda f: f.time.dt.tz_localize("UTC").dt.tz_convert("+05:30")),
    "reversed": sensors().iloc[::-1, ::-1],
    "thousands": sensors().assign(pressure=lambda f: f.pressure.map("{:,}".format)),
    "n/a": sensors().to_csv(index=False, na_rep="N/A"),
}


@pytest.mark.parametrize("form", SAVED_OTHERWISE)
def test_other_ways_of_saving_read_the_same(tmp_path, form):
    text = SAVED_OTHERWISE[form]
    text = text if isinstance(text, str) else text.to_csv(index=False)
    xr.testing.assert_equal(read(text, tmp_path), read(CLEAN, tmp_path))


FIRST = CLEAN.splitlines()[1]
REFUSED = {
    "line 2: '<0.5' in the numeric column 'pressure'": CLEAN.replace(",1010.0,", ",<0.5,", 1),
    "--na-values 'n.d.'": CLEAN.replace(",1010.0,", ",n.d.,", 1),
    "--na-values=-999": CLEAN.replace(",1010.0,", ",-999,", 1),
    "thousands": sensors().assign(pressure="1,010").to_csv(index=False),
    "site=north, time=2024-02-20 00:00:00 twice": CLEAN + FIRST.replace("1010.0", "999.5"),
    "day first or month first": sensors()
    .tail(16)
    .to_csv(index=False, date_format="%d/%m/%Y %H:%M"),
    "'2024-02-30 00:00:00' is none": CLEAN.replace("2024-02-21 00", "2024-02-30 00"),
    "line 122 has 2 fields": CLEAN + "south,2024-0",
    "line 2 has no site": CLEAN.replace("north", "", 1),
    "both 'North' and 'north'": CLEAN.replace("north", "North", 1),
    "infinite": CLEAN.replace(",1010.0,", ",inf,", 1),
    "two columns 'temp'": CLEAN.replace("pressure", "temp"),
    "no rows": CLEAN.splitlines()[0],
    "is empty": "",
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_doubtful_table_is_refused_with_its_cause(tmp_path, message):
    with pytest.raises(dcnn.InputError) as refusal:
        read(REFUSED[message], tmp_path)
    assert message in str(refusal.value)


def test_words_sentinels_and_poor_rows_become_gaps(tmp_path):
    frame = sensors().assign(qc=1).astype({"pressure": object})
    frame.loc[0, "pressure"], frame.loc[1, "pressure"], frame.loc[2, "qc"] = "n.d.", -999, 0
    settings = {"na_values": "n.d.,-999", "valid_where": "qc>=1"}
    pressure = read(frame.to_csv(index=False), tmp_path, **settings).table.sel(column="pressure")
    assert pressure.isnull().values.ravel().nonzero()[0].tolist() == [0, 1, 2]


def test_calendar_columns_are_one_axis_and_freq_inserts_rows_in_place(tmp_path, monkeypatch):
    monkeypatch.setattr(records, "BLOCK_BYTES", 1000)
    frame = sensors()
    parts = {part: getattr(frame.time.dt, part) for part in ("year", "month", "day", "hour")}
    whole = frame.drop(columns="time").assign(**parts)
    whole.drop([7, 40, 67, 119]).to_csv(tmp_path / "in.csv", index=False)
    settings = {"index": ["site", *parts], **QUICK}
    plain = dcnn.complete(tmp_path / "in.csv", **settings)
    assert plain.dataset.table.dims == ("site", "time", "column") and len(plain.filled) == 116
    assert "--freq 6h" in plain.summary["notes"][0]
    dcnn.complete(tmp_path / "in.csv", tmp_path / "out.csv", freq="6h", **settings)
    filled = pd.read_csv(tmp_path / "out.csv")
    assert filled[["site", *parts]].values.tolist() == whole[["site", *parts]].values.tolist()
    assert np.flatnonzero(filled.pressure_filled).tolist() == [7, 40, 67, 119]
    assert filled.pressure.notna().all()


@pytest.mark.parametrize("zone", [None, "Europe/Paris"])
def test_freq_extends_a_frames_own_index(zone):
    whole = sensors().query("site == 'north'").set_index("time").tz_localize(zone)
    filled = dcnn.complete(whole.drop(whole.index[[3, 20]]), freq="6h", **QUICK).filled
    assert filled.index.equals(whole.index) and filled.temp.notna().all()
    assert filled.line.iloc[4] == 5 and pd.api.types.is_integer_dtype(filled.line)


def test_each_series_weighs_its_own_neighbours():
    random = np.random.default_rng(0)
    steps = random.normal(size=(600, 2))
    truth = pd.DataFrame(
        {"smooth": steps[:, 0].cumsum(), "rough (m/s)": steps[:, 1]},
        pd.date_range("2024-01-01", periods=600, freq="h"),
    )
    gappy = truth.mask(random.random(truth.shape) < 0.2)
    ours, linear = dcnn.complete(gappy).filled, gappy.interpolate(limit_direction="both")
    assert ((ours - truth).std() / (linear - truth).std() < [1.1, 0.95]).all()


def cohort(tmp_path):
    random = np.random.default_rng(1)
    scores, subjects = random.normal(size=(60, 2)), [f"{k:03}" for k in range(60)]
    tables = {}
    for name, rows in {"blood": slice(0, 55), "urine": slice(10, 60)}.items():
        values = scores @ random.normal(size=(2, 8)) + random.normal(0, 0.05, (60, 8))
        columns = [f"{name}{k}" for k in range(8)]
        tables[name] = pd.DataFrame(values, pd.Index(subjects, name="subject"), columns)
        tables[name][rows].to_csv(tmp_path / f"{name}.csv")
    return tables


def test_rows_union_fills_a_lacking_subject_from_the_other_table(cli, tmp_path):
    truth = cohort(tmp_path)["urine"]
    arguments = ("complete", tmp_path / "*.csv", "--index", "subject", "--rank", 3, "--quiet")
    assert cli(*arguments, "--rows", "union", "-o", f"{tmp_path}/all/").returncode == 0
    filled = pd.read_csv(tmp_path / "all/urine.csv", dtype={"subject": str}, index_col="subject")
    assert list(filled.index) == [*truth.index[10:], *truth.index[:10]]
    assert np.std((filled[list(truth)] - truth)[:10].values) < 0.3 * truth.values.std()
    assert cli(*arguments, "--until", "convex", "-o", f"{tmp_path}/own/").returncode == 0
    assert len(pd.read_csv(tmp_path / "own/urine.csv")) == 50
    again = cli(*arguments, "-o", f"{tmp_path}/own/")
    onto_inputs = cli(*arguments, "-o", tmp_path, "--overwrite")
    assert "exists" in again.stderr and "alter an input" in onto_inputs.stderr


def test_one_file_per_station_is_one_table(tmp_path):
    for site, rows in sensors().groupby("site"):
        rows.to_csv(tmp_path / f"{site}.csv", index=False)
    apart = dcnn.complete(tmp_path, index="site,time", **QUICK).per_input
    together = dcnn.complete(sensors(), index="site,time", **QUICK).filled
    np.testing.assert_allclose(pd.concat(apart).temp, together.temp, rtol=1e-6)


def test_sparse_tables_stay_lists_of_cells_and_couple():
    random = np.random.default_rng(0)
    cells = {dim: random.integers(0, 10**5, 1500) for dim in ("user", "a", "b", "c", "d", "e")}
    long = pd.DataFrame(cells).assign(rating=random.normal(3, 0.1, 1500))
    long.loc[::10, "rating"] = np.nan
    side = pd.DataFrame({"user": [-1, *long.user.unique()[:50]], "age": random.normal(40, 5, 51)})
    options = Options(index=list(cells))
    source = describe(open_inputs(long, options)[0].dataset, options).values["rating"]
    assert isinstance(source, Cells) and np.prod(source.shape, dtype=float) > 2**63
    filled, _ = dcnn.complete([long, side], index=list(cells), **QUICK).per_input
    pd.testing.assert_frame_equal(filled[list(long)].where(long.notna()), long)
    assert filled.rating.between(2.5, 3.5).all()


def test_a_frostt_tensor_is_fitted_filled_and_queried(cli, tmp_path):
    random = np.random.default_rng(0)
    a, b, c = (random.uniform(1, 2, n) for n in (12, 10, 8))
    truth = np.einsum("i,j,k->ijk", a, b, c)
    listed = np.argwhere(random.random(truth.shape) < 0.5)
    lines = [f"{i + 1} {j + 1} {k + 1} {truth[i, j, k]:.5f}" for i, j, k in listed]
    lines[7] = lines[7].rpartition(" ")[0] + " nan"
    (tmp_path / "x.tns").write_text("# made up\n" + "\n".join(lines))
    outputs = ("-o", tmp_path / "y.tns", "--model", tmp_path / "m.nc")
    assert cli("complete", tmp_path / "x.tns", *outputs, "--rank", 3).returncode == 0
    written = (tmp_path / "y.tns").read_text().splitlines()
    assert written[:7] + written[8:] == lines[:7] + lines[8:]
    assert float(written[7].split()[3]) == pytest.approx(truth[*listed[7]], rel=0.05)
    (tmp_path / "at.csv").write_text("mode1,mode2,mode3\n12,10,8\n")
    printed = cli("predict", tmp_path / "m.nc", "--at", tmp_path / "at.csv").stdout
    assert pd.read_csv(io.StringIO(printed)).value[0] == pytest.approx(truth[-1, -1, -1], rel=0.05)


def test_columns_can_be_chosen_and_transformed():
    frame = sensors().assign(wind=lambda f: (f.pressure * 40 % 360).where(f.line % 7 > 0))
    settings = {"var": "wind", "predictor": "temp", "transform": {"wind": "angle"}}
    filled = dcnn.complete(frame, index="site,time", **settings, **QUICK).per_input[0]
    assert list(filled) == [*frame, "wind_std", "wind_filled"]
    assert filled.temp.equals(frame.temp) and filled.wind.between(0, 360).all()


def test_text_from_another_format_cannot_become_a_formula(tmp_path):
    frame = sensors().assign(remark="=1+1")
    dcnn.complete(frame, tmp_path / "out.csv", index="site,time", **QUICK)
    assert set(as_text(tmp_path / "out.csv").remark) == {"'=1+1"}
