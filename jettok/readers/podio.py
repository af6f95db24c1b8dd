"""podio, the storage layer of EDM4hep: collection ids, and relations between collections.

Current files name a relation `_Particle_parents`. Older ones number it by its position in the schema: `Particle#0`.
"""

from pathlib import PurePosixPath

import numpy as np
import uproot

from jettok.jagged import Columns, Jagged
from jettok.readers.root import Branches

# The metadata tree and its branches with the collection names and ids, in each layout that podio has had.
ID_TABLE_LAYOUTS = (
    ("podio_metadata", "{}___CollectionTypeInfo.name", "{}___CollectionTypeInfo.collectionID"),
    ("podio_metadata", "{}_collectionNames", "{}___idTable"),
    ("podio_metadata", "{}___idTable/m_names", "{}___idTable/m_collectionIDs"),
    ("metadata", "CollectionIDs/m_names", "CollectionIDs/m_collectionIDs"),
)
REFERENCE_BRANCHES = {"index": "index", "collection_id": "collectionID"}


def read_collection_ids(file: uproot.ReadOnlyDirectory, tree_path: str) -> dict[str, int]:
    """Return the id of each collection of the tree at `tree_path`. Slimmed files have no table, and give {}."""
    event_tree = PurePosixPath(tree_path)
    for metadata_name, names_pattern, ids_pattern in ID_TABLE_LAYOUTS:
        metadata_path = str(event_tree.with_name(metadata_name))
        names_branch = names_pattern.format(event_tree.name)
        if metadata_path in file and names_branch in file[metadata_path]:
            metadata = file[metadata_path]
            [names] = metadata[names_branch].array(entry_stop=1).tolist()
            [ids] = metadata[ids_pattern.format(event_tree.name)].array(entry_stop=1).tolist()
            return dict(zip(names, ids, strict=True))
    return {}


def find_relation(branches: Branches, *names: str) -> str | None:
    """Return the first of the alternative `names` of a relation that the tree has."""
    return next((name for name in names if f"{name}.index" in branches), None)


def read_references(branches: Branches, relation: str) -> Jagged:
    """Read the `index` of each reference of a relation, and its `collection_id` if the file has it."""
    return branches.read_jagged(f"{relation}.", REFERENCE_BRANCHES)


def read_first_references(branches: Branches, member: str, relation: str) -> Columns:
    """Read each object's first reference in a one-to-many relation. All its columns are -1 if there is none.

    Args:
        branches: The batch.
        member: The prefix of the `_begin` and `_end` branches, such as "Particle.parents".
        relation: The name from `find_relation`.
    """
    references = read_references(branches, relation)
    ranges = branches.read_jagged(member, {"begin": "_begin", "end": "_end"})
    flat_index = np.where(ranges["end"] > ranges["begin"], ranges["begin"] + references.offsets[ranges.row], -1)
    return {name: np.append(values.astype(np.int64), -1)[flat_index] for name, values in references.columns.items()}


def to_flat_index(references: Columns, event: np.ndarray, targets: Jagged, collection_id: int | None) -> np.ndarray:
    """Return the flat index in `targets` of each reference, or -1 if it is null or refers to another collection.

    Args:
        references: `index` and optionally `collection_id`.
        event: The row of each reference.
        targets: The collection that is referred to.
        collection_id: Its id, or None if that is unknown.
    """
    is_valid = (references["index"] >= 0) & (references["index"] < targets.counts[event])
    if collection_id is not None and "collection_id" in references:
        is_valid &= references["collection_id"] == collection_id
    return np.where(is_valid, references["index"] + targets.offsets[event], -1)
