"""Tables as loggers, networks, spreadsheets and Arrow save them."""

import datetime as dt
import decimal

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xarray as xr

import dcnn
from dcnn.core.options import Options
from dcnn.io.reading import open_inputs
from dcnn.io.tables import records, sheets

QUICK = {"until": "convex", "rank": 2}
HOURS = pd.date_range("2021-06-01 01:00", periods=72, freq="h")


def series(times=HOURS):
    wave = np.sin(np.arange(len(times)) / 4)
    frame = pd.DataFrame({"time": times, "air": 10 + wave, "soil": 8 + wave / 2}).round(
        {"air": 2, "soil": 2}
    )
    frame.loc[4::9, "air"] = np.nan
    return frame


def saved(tmp_path, text, name="t.csv", encoding="utf-8"):
    (tmp_path / name).write_text(text, encoding, newline="")
    return tmp_path / name


def read(path, **settings):
    return open_inputs(path, Options(**settings))[0].dataset


CLEAN = series().to_csv(index=False)
HEADER, ROWS = CLEAN.split("\n", 1)
TO_24 = (HOURS - pd.Timedelta("1h")).strftime("%Y-%m-%d ") + [
    f"{h or 24:02}:00" for h in HOURS.hour
]
SERIALS = ((HOURS - pd.Timestamp("1899-12-30")) / pd.Timedelta("1D")).round(5)
SAVED_OTHERWISE = {
    "units": f"{HEADER}\n,°C,°C\n{ROWS}",
    "logger": f'"TOA5","hill","CR300"\n{HEADER}\n"TS","Deg C","Deg C"\n"","Avg","Avg"\n{ROWS}',
    "title": f"Hill station,,\nSent by post, in June\n\n{CLEAN}",
    "comments": f"# site, height, owner\n# hill, high, us\n{CLEAN}",
    "hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "decimal comma": CLEAN.replace(",", ";").replace(".", ","),
    "separator at the end": f"{HEADER}\n" + ROWS.replace("\n", ",\n"),
    "spaces": CLEAN.replace(",", ", "),
    "lone CR": CLEAN.replace("\n", "\r"),
    "24:00": series(TO_24).to_csv(index=False),
    "serial dates": series(SERIALS).to_csv(index=False),
    "compact": series(HOURS.strftime("%Y%m%d%H%M")).to_csv(index=False),
    "end of the interval": series()
    .assign(time_end=HOURS.strftime("%Y%m%d%H59"))
    .to_csv(index=False),
    "long field": series().assign(shape=["P" * 200_000, *"P" * 71]).to_csv(index=False),
    "two-line cells": series()
    .assign(**{"a\nb": "Dear all,\nfine, thanks, 3 of us"})
    .to_csv(index=False),
}


@pytest.mark.parametrize("index", ["time", ()])
@pytest.mark.parametrize("form", SAVED_OTHERWISE)
def test_other_savings_read_like_the_clean_one(tmp_path, form, index):
    own = read(saved(tmp_path, SAVED_OTHERWISE[form], "t.dat"), index=index)
    xr.testing.assert_equal(own, read(saved(tmp_path, CLEAN), index="time"))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_table_keeps_its_encoding_its_units_and_its_text(tmp_path, encoding):
    frame = series().assign(remark=[*["  calm"] * 70, "a\rb", "Zürich – 5 €"])
    header, rows = frame.to_csv(index=False, lineterminator="\r\n").split("\r\n", 1)
    source = saved(tmp_path, f"{header}\r\n,°C,K,\r\n{rows}", encoding=encoding)
    dcnn.complete(source, tmp_path / "out.csv", **QUICK)
    filled = pd.read_csv(tmp_path / "out.csv", encoding=encoding)
    assert filled.remark[1:].tolist() == frame.remark.tolist() and filled.air.notna().all()
    assert filled.loc[0, ["air", "air_std", "soil_std"]].tolist() == ["°C", "°C", "K"]


def test_in_a_lone_column_an_empty_line_is_a_gap(tmp_path):
    filled = dcnn.complete(saved(tmp_path, "x\n1.5\n2.5\n\n3.5\n"), **QUICK).filled
    assert len(filled) == 4 and 1.5 < filled.x[2] < 3.5


def test_an_accent_far_down_decides_the_encoding(tmp_path):
    frame = series(pd.date_range("2021", periods=9000, freq="h")).assign(remark=[*"a" * 8999, "é"])
    source = saved(tmp_path, frame.to_csv(index=False), encoding="cp1252")
    assert dcnn.complete(source, **QUICK).filled.remark.iloc[-1] == "é"


@pytest.mark.parametrize("block", [600, 2**20])
@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ({60: '"oops'}, "line 65 opens a quote"),
        ({58: '"', 60: '"'}, "line 63 opens a quote"),
        ({60: "a,b"}, "line 65 has 5 fields"),
    ],
)
def test_a_stray_quote_or_field_is_named_by_its_line(tmp_path, monkeypatch, block, cells, message):
    monkeypatch.setattr(records, "BLOCK_BYTES", block)
    cells = {2: '"two\nlines"', 20: "ok\n  ", 30: "ok,,"} | cells
    rows = [f"{row},{cells.get(k, 'ok')}" for k, row in enumerate(ROWS.splitlines())]
    with pytest.raises(dcnn.InputError, match=message):
        read(saved(tmp_path, "\n".join(["Title", f"{HEADER},note", *rows])))


@pytest.mark.parametrize(
    ("first", "dim"),
    [
        ([f"p{k}" for k in range(72)], "first"),
        (np.arange(72)[::-1] + 5, "first"),
        (np.arange(72) + 0.5, "row"),
        (np.arange(72) ** 2, "row"),
        (["a", "b"] * 36, "row"),
        ([None, *(f"p{k}" for k in range(71))], "row"),
    ],
)
def test_without_an_index_unique_labels_or_else_the_rows_are_taken(tmp_path, first, dim):
    frame = series(first).rename(columns={"time": "first"})
    source = saved(tmp_path, frame.to_csv(index=False))
    result = dcnn.complete(source, model=tmp_path / "m.nc", rank=2)
    assert result.dataset.table.dims == (dim, "column") and result.filled.air.notna().all()
    assert ("by first" if dim == "first" else "in their order") in result.summary["notes"][0]
    assert dcnn.load_model(tmp_path / "m.nc").complete(source).filled.air.notna().all()


def test_times_in_several_columns_or_without_a_name_are_the_index(tmp_path):
    clean = read(saved(tmp_path, CLEAN))
    parts = pd.DataFrame({"Year": HOURS.year, "DoY": HOURS.day_of_year, "Hour": HOURS.hour})
    for text in (parts.join(series().drop(columns="time")).to_csv(index=False), CLEAN[4:]):
        xr.testing.assert_equal(read(saved(tmp_path, text)), clean)
    xr.testing.assert_equal(read(series()), clean)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + ROWS, "more than once. Name all"),
        (ROWS, "Add a line that names the columns"),
        (CLEAN + "Total,9,9", "sums up"),
        (series(range(72)).to_csv(index=False) + "Total,9,9", "sums up"),
    ],
)
def test_what_is_ambiguous_without_an_index_is_refused(tmp_path, text, message):
    with pytest.raises(dcnn.InputError, match=message):
        read(saved(tmp_path, text))


@pytest.mark.parametrize("order", ["as logged", "sorted", "reversed"])
@pytest.mark.parametrize("day", ["2023-03-25", "2023-10-28"])
def test_local_time_across_daylight_saving(tmp_path, day, order):
    times = pd.date_range(day, periods=120, freq="30min", tz="Europe/Berlin")
    whole = series(times.tz_localize(None))
    orders = {"sorted": whole.sort_values("time", kind="stable"), "reversed": whole[::-1]}
    source = saved(tmp_path, orders.get(order, whole).drop(20).to_csv(index=False))
    with pytest.raises(dcnn.InputError, match=r"daylight saving.*--timezone"):
        read(source, freq="30min")
    result = dcnn.complete(source, freq="30min", timezone="Europe/Berlin", **QUICK)
    assert result.dataset.indexes["time"].equals(times.tz_convert(None))
    np.testing.assert_array_equal(result.dataset.soil.drop_isel(time=20), whole.soil.drop(20))
    assert sorted(result.filled.time) == sorted(whole.time.astype(str))


def test_a_model_remembers_its_time_zone(tmp_path):
    source = saved(tmp_path, CLEAN)
    dcnn.complete(source, model=tmp_path / "m.nc", timezone="Asia/Tokyo", rank=2)
    folded = dcnn.load_model(tmp_path / "m.nc").complete(source)
    assert folded.dataset.indexes["time"].equals(HOURS - pd.Timedelta("9h"))


@pytest.mark.parametrize("times", [TO_24, SERIALS])
def test_an_inserted_midnight_is_spelt_like_the_others(tmp_path, times):
    source = saved(tmp_path, series(times).drop(23).to_csv(index=False))
    filled = dcnn.complete(source, freq="1h", **QUICK).filled
    assert filled.time[23] == str(times[23]).removesuffix(".0")


def test_a_workbook_comes_back_with_its_types(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    sheet, frame = book.create_sheet("Hill"), series().assign(remark="'=1+1", code=7)
    for row in [["Hill station"], [], list(frame), *frame.to_numpy(object, na_value=None).tolist()]:
        sheet.append(row)
    sheet["D4"], sheet["D4"].data_type = "=1+1", "s"
    book.save(source := tmp_path / "in.xlsx")
    xr.testing.assert_equal(read(source), read(saved(tmp_path, CLEAN)))
    dcnn.complete(source, tmp_path / "out.xlsx", **QUICK)
    filled = openpyxl.load_workbook(tmp_path / "out.xlsx")["Hill"]
    assert [cell.value for cell in filled[4]][:5] == [HOURS[0], 10, 8, "=1+1", 7]
    assert filled["D4"].data_type == "s" and filled["A1"].value == "Hill station"
    assert filled["B8"].value == pytest.approx(10 + np.sin(1), abs=0.8)
    book.copy_worksheet(sheet)
    book.save(source)
    with pytest.raises(dcnn.InputError, match="sheets Hill, Hill Copy"):
        read(source)
    assert "air" in read(source, sheet="hill")


KINDS = {
    "binary": lambda n: pa.array([bytes([255, k]) for k in range(n)]),
    "lists": lambda n: pa.array([[1, k] for k in range(n)]),
    "struct": lambda n: pa.array([{"a": k} for k in range(n)]),
    "map": lambda n: pa.array([[("a", k)] for k in range(n)], pa.map_(pa.string(), pa.int8())),
    "long": lambda n: pa.array(2**60 + 7 * np.arange(n) ** 2),
    "unsigned": lambda n: pa.array(np.uint64(2**63) + np.arange(n, dtype="u8") ** 2),
    "digits": lambda n: pa.array([str(4915100000 + 79 * k * k) for k in range(n)]),
    "dictionary": lambda n: pa.array(["a", "b"] * (n // 2)).dictionary_encode(),
    "nothing": pa.nulls,
    "truth": lambda n: pa.array([True, False] * (n // 2)),
    "clock": lambda n: pa.array([dt.time(1, k) for k in range(n)]),
    "day": lambda n: pa.array([dt.date(2020, 1, 1 + k % 9) for k in range(n)]),
    "zoned": lambda n: pa.array(pd.date_range("2020", periods=n, tz="Asia/Tokyo", unit="ns")),
}
NUMBERS = [pa.int16(), pa.uint64(), pa.float16(), pa.float32(), pa.float64(), pa.decimal128(5, 2)]


@pytest.mark.parametrize("seed", range(12))
def test_what_arrow_reads_from_parquet_comes_back(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(sheets, "BATCH_CELLS", 150)
    random, rows = np.random.default_rng(seed), 40

    def with_nulls(array):
        return array.take(pa.array(np.arange(rows), mask=np.arange(rows) % 7 == random.integers(7)))

    columns = {"name": pa.array([f"p{k}" for k in range(rows)])}
    for k in random.choice(len(NUMBERS), 3, replace=False):
        values = pa.array(np.round(random.uniform(0, 999) + random.normal(size=rows) * 9) % 999)
        columns[f"x{k}"] = with_nulls(values.cast(NUMBERS[k]))
    columns |= {
        n: with_nulls(KINDS[n](rows)) for n in random.choice(list(KINDS), 6, False).tolist()
    }
    table = pa.table(columns).replace_schema_metadata({"geo": "kept"})
    pq.write_table(table, tmp_path / "in.parquet", row_group_size=random.integers(5, 50))
    dcnn.complete(tmp_path / "in.parquet", tmp_path / "out.parquet", **QUICK)
    before, after = (pq.read_table(tmp_path / name) for name in ("in.parquet", "out.parquet"))
    assert after.schema.metadata == before.schema.metadata
    for name, own in zip(before.column_names, before):
        is_kept = own.is_valid() if name.startswith("x") else [True] * rows
        assert after[name].filter(is_kept).to_pylist() == own.filter(is_kept).to_pylist()
        if name.startswith("x"):
            assert not after[name].null_count
            assert after[f"{name}_filled"].cast(pa.bool_()).equals(own.is_null())
        else:
            assert after[name].type == own.type


def test_parquet_keeps_exact_decimals_and_the_pandas_index(tmp_path):
    prices = [decimal.Decimal("1234567890123456.78") + k * k for k in range(72)]
    frame = series().assign(price=prices, count=np.arange(72) ** 2).set_index("time")
    frame = frame.astype({"count": "Int64"})
    frame.loc[HOURS[3], ["price", "count"]] = None
    frame.to_parquet(tmp_path / "in.parquet")
    dcnn.complete(tmp_path / "in.parquet", tmp_path / "out.parquet", **QUICK)
    filled = pd.read_parquet(tmp_path / "out.parquet")
    assert filled.index.equals(frame.index) and filled.notna().all(axis=None)
    assert filled.price.tolist()[4:] == prices[4:]


@pytest.mark.parametrize("name", ["parts", "parts/*/*.parquet"])
def test_a_partitioned_folder_is_one_table(tmp_path, name):
    frame = pd.concat([series().assign(site=site) for site in "ab"], ignore_index=True)
    frame.to_parquet(tmp_path / "parts", partition_cols=["site"])
    own, whole = (read(source, index="site,time") for source in (tmp_path / name, frame))
    xr.testing.assert_equal(own, whole)
