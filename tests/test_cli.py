"""Bad input exits 2 with one message, and the light paths stay light."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

from dcnn.cli.arguments import build_parser

ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    values = np.outer(np.arange(1.0, 7), np.arange(1.0, 6))
    values[1, 1] = np.nan
    times = xr.date_range("2020-01-01", periods=6)
    good = xr.Dataset({"v": (("time", "b"), values)}, {"time": times})
    other = good.rename(v="w")
    files = {
        "good": good,
        "twin": good,
        "text": xr.Dataset({"name": ("a", ["x", "y"])}),
        "infinite": good.fillna(np.inf),
        "void": good * np.nan,
        "duplicates": good.isel(time=[0, 1, 1, 2]),
        "shorter": other.isel(b=slice(3)),
        "noleap": other.convert_calendar("noleap"),
        "later": other.assign_coords(time=times.shift(100)),
        "taken": good.assign(v_std=good.v),
        "timeless": good.isel(time=0, drop=True),
        "timeless2": good.isel(time=1, drop=True),
        "order7": good.expand_dims(list("cdefg")),
        "range": good.assign(v=good.v.assign_attrs(valid_range="low to high")),
    }
    for name, dataset in files.items():
        dataset.to_netcdf(folder / f"{name}.nc")
    (folder / "cut.nc").write_bytes((folder / "good.nc").read_bytes()[:500])
    (folder / "table.csv").write_text("id,x,y\na,1.5,2\nb,,3.5\nc,2.5,4\n")
    (folder / "binary.csv").write_bytes(b"id,x\n\x81\xff,1\n")
    (folder / "cut.parquet").write_text("PAR1")
    (folder / "zero.tns").write_text("0 1 2.5\n1 2 3.5\n")
    (folder / "book.xlsx").touch()
    (folder / "empty").mkdir()
    return folder


BAD = {
    "complete absent.nc -o out.nc": "does not exist",
    "complete absent*.nc -o out.nc": "matches no file",
    "complete empty -o out.nc": "holds no netCDF",
    "complete cut.nc -o out.nc": "Cannot read cut.nc",
    "complete book.xlsx -o out.nc": "a whole workbook",
    "complete good.nc -o out.nc --var nope": "no variable 'nope'",
    "complete text.nc -o out.nc": "no numeric measurement",
    "complete infinite.nc -o out.nc": "infinite values",
    "complete void.nc -o out.nc": "No variable has an observed value",
    "complete duplicates.nc -o out.nc": "more than once",
    "complete good.nc twin.nc -o out.nc": "more than once",
    "complete good.nc good.nc -o out.nc": "given twice",
    "complete good.nc shorter.nc -o out.nc": "length 5 in good.nc and 3",
    "complete good.nc noleap.nc -o out.nc": "noleap calendar",
    "complete good.nc later.nc -o out.nc": "no label in common",
    "complete timeless.nc timeless2.nc -o out.nc": "no time to join them along",
    "complete taken.nc -o out.nc": "already has 'v_std'",
    "complete order7.nc -o out.nc": "the limit is 6",
    "complete range.nc -o out.nc": "not two numbers",
    "complete good.nc -o twin.nc": "exists",
    "complete good.nc -o good.nc --overwrite": "alter an input",
    "complete good.nc -o out.nc --report good.nc --overwrite": "alter an input",
    "complete good.nc -o out.nc --model out.nc": "over another output",
    "complete good.nc -o out.nc --model twin.nc": "exists",
    "complete good.nc -o out.xyz": "format",
    "complete good.nc -o out.tns": "Only a .tns input",
    "complete good.nc -o absent/out.nc": "Create it first",
    "complete good.nc": "-o OUTPUT",
    "complete good.nc -o out.nc --rank many": "invalid int value",
    "complete good.nc -o out.nc --rank 0": "--rank must be",
    "complete good.nc -o out.nc --workers 0": "--workers must be",
    "complete good.nc -o out.nc --memory-limit lots": "--memory-limit",
    "complete good.nc -o out.nc --max-gap 3": "DIM=LENGTH",
    "complete good.nc -o out.nc --max-gap time=soon": "no length",
    "complete good.nc -o out.nc --domain time": "only 0 and 1",
    "complete good.nc -o out.nc --freq often": "no time step",
    "complete good.nc -o out.nc --freq 0h": "no time step",
    "complete good.nc -o out.nc --freq 1ms": "the limit is",
    "complete good.nc -o out.nc --freq 2D": "not a whole number",
    "complete good.nc -o out.nc --valid-where print(1)": "a comparison and a number",
    "complete good.nc -o out.nc --valid-where q>1": "no variable 'q'",
    "complete good.nc -o out.nc --na-values -1,-2 --frobnicate": "arguments: --frobnicate",
    "complete table.csv -o out.csv --index id,day": "--index names 'day'",
    "complete table.csv -o out.csv --index id --exclude z": "no variable 'z'",
    "complete table.csv -o table.csv --index id --overwrite": "alter an input",
    "complete table.csv good.nc -o out.csv --index id": "-o FOLDER/",
    "complete binary.csv -o out.csv --index id": "not UTF-8",
    "complete cut.parquet -o out.csv --index id": "Cannot read cut.parquet",
    "complete zero.tns -o out.csv": "whole numbers from 1",
    "predict good.nc --at table.csv": "no dcnn model",
    "predict good.nc": "--at",
    "fill good.nc": "invalid choice",
    "": "COMMAND",
}


@pytest.mark.parametrize("command", BAD)
def test_bad_input_gets_one_message_and_leaves_nothing(cli, folder, monkeypatch, command):
    monkeypatch.chdir(folder)
    before = {path: path.stat().st_mtime_ns for path in folder.iterdir()}
    run = cli(*command.split(), *["--quiet"] * bool(command))
    assert (run.returncode, run.stdout) == (2, "")
    assert run.stderr.startswith("dcnn: ") and run.stderr.count("\n") == 1
    assert BAD[command] in run.stderr
    assert {path: path.stat().st_mtime_ns for path in folder.iterdir()} == before


def test_json_is_alone_on_stdout_and_roles_go_to_stderr(cli, folder, tmp_path):
    run = cli("complete", folder / "good.nc", "-o", tmp_path / "out.zarr", "--json")
    summary = json.loads(run.stdout)
    assert {"atoms", "passes", "resumed", "stop_reason", "seconds"} <= set(summary)
    assert summary["variables"]["v"]["filled"] == 1 and "v: filled" in run.stderr
    assert json.loads(cli("inspect", folder / "good.nc", "--json").stdout)["roles"] == {
        "v": "filled"
    }


def python(code, folder=ROOT):
    code = f"import sys; sys.path.insert(0, {str(ROOT)!r})\n{code}"
    run = subprocess.run([sys.executable, "-c", code], cwd=folder, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    return set(run.stdout.split())


def test_help_needs_no_numerics_and_the_accessor_waits_for_xarray():
    loaded = python(
        "import dcnn.cli.main; dcnn.cli.main.build_parser(); print(*sys.modules)\n"
        "import xarray; assert xarray.Dataset().dcnn.complete"
    )
    assert "dcnn" in loaded and not loaded & {"numpy", "xarray", "dask"}


def test_a_plain_run_imports_nothing_for_tables_reports_or_clusters(folder, tmp_path):
    arguments = ["complete", str(folder / "good.nc"), "-o", "out.nc", "--quiet"]
    code = f"from dcnn.cli.main import main; assert main({arguments}) == 0; print(*sys.modules)"
    assert not python(code, tmp_path) & {"matplotlib", "dcnn.io.tables", "scipy.stats"}


def test_the_reference_names_every_flag():
    commands = build_parser()._subparsers._group_actions[0].choices.values()
    flags = {flag for own in commands for flag in re.findall(r"--[a-z-]+", own.format_help())}
    assert flags <= set(re.findall(r"--[a-z-]+", (ROOT / "docs/reference.md").read_text("utf-8")))
