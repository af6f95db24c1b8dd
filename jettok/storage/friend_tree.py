"""The ROOT file of `jettok predict --out friend.root`: a TTree in NanoAOD's layout, and its settings as JSON text."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import uproot

from jettok.errors import BadFileError
from jettok.jagged import Jagged
from jettok.readers.base import format_path
from jettok.readers.root import open_root
from jettok.storage.atomic import write_atomically

TREE_NAME = "jettok"
METADATA_NAME = "jettok_metadata"

# A range of entries. An array is one branch. A `Jagged` under NAME is the counter nNAME and the branches NAME_COLUMN.
Basket = dict[str, np.ndarray | Jagged]


def write_friend_tree(path: Path, baskets: Iterable[Basket], metadata: dict[str, Any]) -> None:
    """Write `path` atomically, with one of `baskets` in memory at a time. All have the same names and dtypes."""
    # uproot would parse a colon in a path as the start of an object path.
    with (
        write_atomically(path) as temporary_path,
        temporary_path.open("w+b") as stream,
        uproot.recreate(stream) as file,
    ):
        tree = None
        for basket in baskets:
            arrays = {name: item.to_awkward() if isinstance(item, Jagged) else item for name, item in basket.items()}
            if tree is None:
                types = {
                    name: array.dtype if isinstance(array, np.ndarray) else array.type.content
                    for name, array in arrays.items()
                }
                tree = file.mktree(TREE_NAME, types)
            tree.extend(arrays)
        file[METADATA_NAME] = json.dumps(metadata)


def read_friend_metadata(path: Path) -> dict[str, Any]:
    """Return the metadata, which is empty unless `path` is a friend tree's file with intact headers."""
    if not path.is_file():
        return {}
    try:
        with open_root(path, format_path(path)) as file:
            is_friend = set(file.keys(cycle=False)) == {TREE_NAME, METADATA_NAME}
            return json.loads(file[METADATA_NAME]) if is_friend else {}
    except BadFileError:
        return {}


def verify_friend_tree(path: Path) -> None:
    """Decompress every basket, and raise a `BadFileError` if zlib's checksum shows that one is damaged."""
    with open_root(path, format_path(path)) as file:
        for _ in file[TREE_NAME].iterate(step_size="20 MB"):
            pass
