"""Shards as a `datasets` object."""

import glob
import json
from functools import partial
from itertools import groupby

import datasets
import pyarrow as pa
import pyarrow.dataset

from jettok.arguments import require_type, to_path_list
from jettok.errors import JettokError
from jettok.readers.base import get_first_line
from jettok.readers.formats import Paths
from jettok.storage.directory import open_shards
from jettok.storage.shards import Shard
from jettok.trees.schema import NO_CANDIDATE


def _fill_columns(values: dict[str, float], table: pa.Table) -> pa.Table:
    """Replace the nulls of what older shards lack: the constant columns `values`, and the reco nodes' `candidate`."""
    for name, value in values.items():
        table = table.set_column(table.column_names.index(name), name, pa.repeat(value, len(table)))
    trees = table["reco"].combine_chunks()
    columns = dict(zip(trees.type.value_type.names, trees.values.flatten(), strict=True))
    columns["candidate"] = columns["candidate"].fill_null(NO_CANDIDATE)
    nodes = pa.StructArray.from_arrays(list(columns.values()), list(columns))
    return table.set_column(table.column_names.index("reco"), "reco", pa.ListArray.from_arrays(trees.offsets, nodes))


def _load_shards(
    shards: list[Shard], features: datasets.Features, streaming: bool
) -> datasets.IterableDataset | datasets.Dataset:
    """Load shards that need the same migration. A column that a shard lacks is read as null."""
    dataset_class = datasets.IterableDataset if streaming else datasets.Dataset
    dataset = dataset_class.from_parquet(
        [glob.escape(str(shard.path.resolve())) for shard in shards],
        features=features,
        fragment_scan_options=pyarrow.dataset.ParquetFragmentScanOptions(page_checksum_verification=True),
    )
    if shards[0].missing_columns or not all(shard.has_candidate for shard in shards):
        migrate = partial(_fill_columns, shards[0].missing_columns)
        dataset = dataset.with_format("arrow").map(migrate, batched=True, features=features).with_format(None)
    return dataset


def _unify_schemas(shards: list[Shard]) -> pa.Schema:
    """Return a schema with the jet fields and node fields of all shards."""
    try:
        return pa.unify_schemas([shard.schema for shard in shards], promote_options="permissive")
    except pa.ArrowException as error:
        raise JettokError(f"the shards have fields of incompatible types ({get_first_line(error)})") from error


def load_jets(folder: Paths, streaming: bool = True) -> datasets.IterableDataset | datasets.Dataset:
    """Open the jets that `jettok simulate` or `jettok convert` wrote, after checking that no shard is missing.

    Args:
        folder: A shard directory, a shard or a glob pattern, or a list of them.
        streaming: Read the shards as they are needed. If False, `datasets` first copies them into its cache.

    Returns:
        A dataset with a row for each jet. A field that a shard lacks, such as `label`, is None there.
    """
    require_type("streaming", streaming, bool)
    shards = open_shards(to_path_list("folder", folder))
    features = datasets.Features.from_arrow_schema(_unify_schemas(shards))
    groups = groupby(shards, key=lambda shard: json.dumps(shard.missing_columns))  # As text, NaN equals NaN.
    parts = [_load_shards(list(group), features, streaming) for _, group in groups]
    return parts[0] if len(parts) == 1 else datasets.concatenate_datasets(parts)
