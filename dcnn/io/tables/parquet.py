"""Parquet in and out. Types and metadata stay as they were, but for a column that gets fills."""

import json
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from dcnn.engine.files import Place
from dcnn.io.groups import folded
from dcnn.io.tables import sheets
from dcnn.io.tables.sheets import Batches, Sheet, as_batch, as_text, explained


def of_parquet(path: str, index: Sequence[str]) -> Sheet:
    """A file, or a folder of them. Folders such as `site=a` give columns."""
    import pyarrow.dataset as ds  # slow to import

    place = Place.of(path)
    keys = {folded(own.partition("=")[0]) for own in os.path.dirname(path).split("/") if "=" in own}
    has_keys = place.is_folder() or keys.intersection(map(folded, index))
    partitioning = ds.HivePartitioning.discover(infer_dictionary=True) if has_keys else None
    files = None if place.is_local else place.fs
    with explained(path):
        source = place.path if place.is_folder() else [place.path]
        dataset = ds.dataset(source, format="parquet", filesystem=files, partitioning=partitioning)
        size = 8 * len(dataset.schema) * dataset.count_rows()
    schema = dataset.schema
    stored = (schema.pandas_metadata or {}).get("index_columns", ())
    own = tuple(name for name in stored if isinstance(name, str))
    batches, parts = partial(_batches, path, schema, [dataset], 0), partial(_parts, path, dataset)
    return Sheet(
        path,
        tuple(schema.names),
        batches,
        str(place),
        index=own,
        schema=schema,
        size=size,
        parts=parts,
    )


def _batches(
    path: str, schema: pa.Schema, pieces: list[Any], before: int
) -> Iterator[pd.DataFrame]:
    import pyarrow.dataset as ds

    size, start = sheets.BATCH_CELLS // len(schema) + 1, before + 1
    settings = {"batch_size": size, "batch_readahead": 1, "fragment_readahead": 1}
    with explained(path):
        for piece in pieces:
            own = {"schema": schema} if isinstance(piece, ds.Fragment) else {}
            for batch in filter(len, piece.to_batches(**own, **settings)):
                yield as_batch(batch.columns, range(start, start := start + len(batch)))


def _parts(path: str, dataset: Any) -> list[Batches]:
    """Runs of row groups."""
    runs: dict[int, tuple[list[Any], int]] = {}
    rows, most = 0, sheets.PART_BYTES // (8 * len(dataset.schema))
    with explained(path):
        for file in dataset.get_fragments():
            for group, own in zip(file.split_by_row_group(), file.row_groups):
                if own.num_rows:
                    runs.setdefault(rows // most, ([], rows))[0].append(group)
                rows += own.num_rows
    return [partial(_batches, path, dataset.schema, *run) for run in runs.values()]


def write_parquet(
    header: list[str], batches: Iterable[pd.DataFrame], file: Any, like: pa.Schema | None
) -> None:
    tables = (
        pa.Table.from_arrays([_typed(cells) for _, cells in batch.items()], header)
        for batch in batches
    )
    first = next(tables)
    _write(
        chain([first], tables),
        file,
        first.schema if like is None else _described(first.schema, like),
    )


def join_parquet(parts: Sequence[Place], file: str) -> None:
    """The fills of one part may need more digits than another's."""

    def each(read: Callable[[Any], Any]) -> Iterator[Any]:
        for part in parts:
            with part.fs.open(part.path) as opened:
                yield read(opened)

    schema = pa.unify_schemas(list(each(pq.read_schema)), promote_options="permissive")
    _write(each(pq.read_table), file, schema)


def _write(tables: Iterable[pa.Table], file: Any, schema: pa.Schema) -> None:
    with pq.ParquetWriter(file, schema) as writer:
        for table in tables:
            writer.write_table(table.cast(schema))


def _typed(cells: pd.Series) -> Any:
    is_mixed = cells.dtype == object and pd.api.types.infer_dtype(cells).startswith("mixed")
    is_nested = is_mixed and not cells.dropna().map(pd.api.types.is_scalar).any()
    return as_text(cells) if is_mixed and not is_nested else pa.array(cells)


def _described(schema: pa.Schema, like: pa.Schema) -> pa.Schema:
    """With the metadata of the file that it came from."""
    fields = [
        own if k >= len(like) else own.with_metadata(like[k].metadata or {})
        for k, own in enumerate(schema)
    ]
    metadata = dict(like.metadata or {})
    if described := like.pandas_metadata:  # or pandas would turn fills back into whole numbers
        changed = {old.name for old, new in zip(like, schema) if old.type != new.type}
        columns = [own for own in described["columns"] if own.get("field_name") not in changed]
        metadata[b"pandas"] = json.dumps(described | {"columns": columns}).encode()
    return pa.schema(fields, metadata)
