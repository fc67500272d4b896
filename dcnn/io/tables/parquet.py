"""Parquet in and out. Types and metadata stay as they were, but for a column that gets fills."""

import json
import os
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from dcnn.engine.files import Place
from dcnn.io.groups import folded
from dcnn.io.tables import sheets
from dcnn.io.tables.sheets import Sheet, as_batch, as_text, explained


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
    schema = dataset.schema

    def batches() -> Iterator[pd.DataFrame]:
        size, start = sheets.BATCH_CELLS // len(schema) + 1, 1
        ahead = {"batch_readahead": 1, "fragment_readahead": 1}
        with explained(path):
            for batch in filter(len, dataset.to_batches(batch_size=size, **ahead)):
                yield as_batch(batch.columns, range(start, start := start + len(batch)))

    stored = (schema.pandas_metadata or {}).get("index_columns", ())
    own = tuple(name for name in stored if isinstance(name, str))
    return Sheet(path, tuple(schema.names), batches, str(place), index=own, schema=schema)


def write_parquet(
    header: list[str], batches: Iterable[pd.DataFrame], path: str, like: pa.Schema | None
) -> None:
    tables = (
        pa.Table.from_arrays([_typed(cells) for _, cells in batch.items()], header)
        for batch in batches
    )
    first = next(tables)
    schema = first.schema if like is None else _described(first.schema, like)
    with pq.ParquetWriter(path, schema) as writer:
        for table in chain([first], tables):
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
