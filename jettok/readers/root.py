"""The base of the ROOT readers: selects a TTree or an RNTuple, and reads named branches in batches."""

from abc import abstractmethod
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import Any

import awkward as ak
import numpy as np
import uproot

from jettok.errors import BadFileError, JettokError
from jettok.events import Events
from jettok.jagged import Columns, Jagged
from jettok.readers.base import Reader, ReadOptions, format_path, get_first_line, split_range
from jettok.readers.extra_branches import BranchLayout, ExtraBranches

BATCH_FILE_BYTES = 50e6
MAX_BATCH_ENTRIES = 4096
PRERELEASE_RNTUPLE = "ROOT::Experimental::RNTuple"  # the class name before ROOT 6.34 fixed the binary format
TREE_CLASSES = ("TTree", "ROOT::RNTuple", PRERELEASE_RNTUPLE)


@contextmanager
def open_root(path: Path, name: str) -> Iterator[uproot.ReadOnlyDirectory]:
    """Open a ROOT file. Any exception that uproot raises on damaged bytes becomes a `BadFileError` with `name`."""
    with path.open("rb") as stream:  # uproot would parse a colon in a path as the start of an object path
        try:
            with uproot.open(stream, array_cache=None) as file:
                size = path.stat().st_size
                if size < file.file.fEND:
                    raise BadFileError(f"{name}: cut off after {size:,} of {file.file.fEND:,} bytes")
                yield file
        except (JettokError, MemoryError):
            raise
        except Exception as error:
            raise BadFileError(f"{name}: cut-off or damaged ROOT file ({get_first_line(error)})") from error


def get_branches_by_name(tree: Any) -> dict[str, Any]:
    """Map branch names without their parents' (`Particle.PID`) to branches. The first of duplicate names is used."""
    if isinstance(tree, uproot.TTree):
        return {branch.name: branch for branch in reversed(tree.values(recursive=True))}
    return {name: tree[name] for name in tree.keys()}  # noqa: SIM118


class Branches:
    """The branches of a tree, restricted to the range `entries`. Indexing reads one branch as an awkward array."""

    def __init__(self, by_name: Mapping[str, Any], entries: range = range(0)) -> None:
        self.by_name = by_name
        self.entries = entries

    def __contains__(self, name: str) -> bool:
        return name in self.by_name

    def __getitem__(self, name: str) -> ak.Array:
        return self.by_name[name].array(entry_start=self.entries.start, entry_stop=self.entries.stop)

    def find_prefixes(self, suffix: str) -> list[str]:
        """List, in sorted order and without `suffix`, the branch names that end with it."""
        names = {name for name in self.by_name if name.endswith(suffix)}
        counters = {f"n{name}" for name in names}  # uproot writes one for each branch of lists
        return sorted(name.removesuffix(suffix) for name in names - counters)

    def read_jagged(self, prefix: str, branch_by_column: Mapping[str, str]) -> Jagged:
        """Read the branches `prefix + branch` as flat columns. Missing branches are omitted; one must exist."""
        arrays = {
            column: self[prefix + branch] for column, branch in branch_by_column.items() if prefix + branch in self
        }
        counts = [ak.to_numpy(ak.num(array)) for array in arrays.values()]
        for column, column_counts in zip(arrays, counts, strict=True):
            if not np.array_equal(column_counts, counts[0]):
                raise JettokError(f"{prefix}{branch_by_column[column]} differs in length from the other branches")
        columns = {column: ak.to_numpy(ak.flatten(array)) for column, array in arrays.items()}
        return Jagged.from_counts(counts[0], columns)

    def read_event_info(self, **branch_by_column: str) -> Columns:
        """Read `Events.info` from those branches that exist and hold a value, or a non-empty list, in every entry."""
        info = {"entry": np.array(self.entries)}
        for column, branch in branch_by_column.items():
            if branch not in self:
                continue
            values = self[branch]
            if values.ndim == 1:
                info[column] = ak.to_numpy(values)
            elif ak.all(ak.num(values) > 0):
                info[column] = ak.to_numpy(ak.firsts(values), allow_missing=False)
        return info


class RootReader(Reader):
    """Reads the tree at `tree_path` of the open ROOT `file`. A subclass implements the three abstract methods.

    Attributes:
        branch_layout: `select_branches` sets it, to allow more than event branches in `keep_branches` and `features`.
    """

    entries_per_range = 5000
    supported_options: tuple[str, ...] = ("label_branch", "keep_branches", "features")
    branch_layout = BranchLayout()

    def __init__(self, path: Path, options: ReadOptions, file: uproot.ReadOnlyDirectory, tree_path: str) -> None:
        super().__init__(path, options)
        if options.tree:  # keeps (file, entry, jet) unique across the trees of one file
            self.name += f":{tree_path}"
        self.tree_path = tree_path
        self.num_entries = int(file[tree_path].num_entries)
        if not self.num_entries:
            raise self.make_file_error(f"the tree {tree_path} has no entries")
        self.batch_size = int(np.clip(BATCH_FILE_BYTES * self.num_entries / path.stat().st_size, 1, MAX_BATCH_ENTRIES))
        branches_by_name = get_branches_by_name(file[tree_path])
        self.select_branches(Branches(branches_by_name))
        self.extra_branches = ExtraBranches(self, Branches(branches_by_name, range(1)), self.branch_layout)
        self.extra_fields = self.extra_branches.fields
        self.has_label = self.has_label or self.extra_branches.label_branch is not None

    @staticmethod
    @abstractmethod
    def matches_tree(tree_name: str, branches: Branches) -> bool:
        """Return whether a tree has this format. `tree_name` is its name without the directory."""

    @abstractmethod
    def select_branches(self, branches: Branches) -> None:
        """Store the names of the branches to read, or raise an error that names the missing ones."""

    @abstractmethod
    def read_events(self, branches: Branches) -> Events:
        """Read one batch, the entries `branches.entries`."""

    def require_jet_collection(self, available: Collection[str], requirement: str) -> str:
        """Return `options.jet_collection`, or raise an error that lists the `available` ones."""
        name = self.options.jet_collection
        if name is None or name not in available:
            raise self.make_file_error(
                f"jet_collection={name!r} is not a collection of jets with {requirement}. "
                f"Choices for --jet-collection: {', '.join(available) or 'none'}"
            )
        return name

    def get_entry_ranges(self) -> list[range]:
        return split_range(range(self.num_entries), self.entries_per_range)

    def read(self, entry_range: range) -> Iterator[Events | BadFileError]:
        with open_root(self.path, self.name) as file:
            branches_by_name = get_branches_by_name(file[self.tree_path])
            for entries in split_range(entry_range, self.batch_size):
                branches = Branches(branches_by_name, entries)
                try:
                    yield self.extra_branches.add_columns(self.read_events(branches), branches)
                except MemoryError:
                    raise
                except Exception as error:  # each decompression library has its own exception types
                    yield self.make_file_error(
                        f"cannot read events {entries.start} to {entries.stop - 1} ({get_first_line(error)})"
                    )


def open_root_reader(path: Path, options: ReadOptions, reader_classes: Mapping[str, type[RootReader]]) -> RootReader:
    """Create the reader of the tree `options.tree`, or else of the only tree in a known format, in any directory.

    Args:
        path: A ROOT file.
        options: The user's options.
        reader_classes: The reader of each format, by the format's name. A tree gets the first that matches it.
    """
    name = format_path(path)
    with open_root(path, name) as file:
        tree_paths = _list_trees(file, name, options.tree)
        class_by_tree = {}
        for tree_path in tree_paths:
            branches = Branches(get_branches_by_name(file[tree_path]))
            for reader_class in reader_classes.values():
                if reader_class.matches_tree(PurePosixPath(tree_path).name, branches):
                    class_by_tree[tree_path] = reader_class
                    break
        if not class_by_tree:
            raise BadFileError(
                f"{name}: no constituents: expected a tree in one of the formats {', '.join(reader_classes)}; "
                f"got {', '.join(tree_paths) or 'no tree'}"
            )
        if len(class_by_tree) > 1:
            raise BadFileError(
                f"{name}: {len(class_by_tree)} trees can be read: {', '.join(class_by_tree)}. Select one with --tree"
            )
        [(tree_path, reader_class)] = class_by_tree.items()
        return reader_class(path, options, file, tree_path)


def _list_trees(file: uproot.ReadOnlyDirectory, name: str, requested_tree: str | None) -> list[str]:
    """List the paths of all trees in `file`, or only `requested_tree`."""
    class_names = file.classnames(cycle=False)
    tree_paths = [tree_path for tree_path, class_name in class_names.items() if class_name in TREE_CLASSES]
    if requested_tree:
        if requested_tree.strip("/") not in tree_paths:
            raise BadFileError(
                f"{name}: tree={requested_tree!r} is not in the file, which has {', '.join(tree_paths) or 'no tree'}"
            )
        tree_paths = [requested_tree.strip("/")]
    for tree_path in tree_paths:
        if class_names[tree_path] == PRERELEASE_RNTUPLE:
            raise BadFileError(
                f"{name}: {tree_path} is an RNTuple in the pre-release format of ROOT before 6.34, which current "
                "libraries cannot read. Write it again as a TTree, or with ROOT 6.34 or later"
            )
    return tree_paths
