"""The reader for the trees of HepMC3's `WriterRootTree`, whose entries are `GenEventData` objects.

Particles have the ids 1, 2, ... in the order of their list, and vertices -1, -2, ... Each pair of `links1` and
`links2` is (particle, its end vertex) or (vertex, an outgoing particle).
"""

from collections.abc import Iterator

import awkward as ak
import numpy as np

from jettok.errors import BadFileError
from jettok.events import Events
from jettok.jagged import Columns, Jagged
from jettok.physics.kinematics import P4
from jettok.readers.hepmc import EVENTS_PER_BATCH, EVENTS_PER_RANGE, HepMCReader, slice_range
from jettok.readers.hepmc_event import GEV_PER_UNIT, MM_PER_UNIT, POSITION, HepMCEvent, inherit_positions, make_event
from jettok.readers.root import Branches, RootReader

SPACETIME = (*POSITION, "t")
COMPONENTS = ("m_v1", "m_v2", "m_v3", "m_v4")  # the members of `FourVector`


def _map_components(columns: tuple[str, ...], vector: str) -> dict[str, str]:
    return {column: f"{vector}.{component}" for column, component in zip(columns, COMPONENTS, strict=True)}


# For each kind of data, the branch of each column.
PARTICLE_BRANCHES = {"pid": "particles.pid", "status": "particles.status", **_map_components(P4, "particles.momentum")}
VERTEX_BRANCHES = _map_components(SPACETIME, "vertices.position")
LINK_BRANCHES = {"source": "links1", "target": "links2"}
HEADER_BRANCHES = {
    **{name: name for name in ("event_number", "momentum_unit", "length_unit")},
    **_map_components(SPACETIME, "event_pos"),
}
WEIGHT_BRANCH = "weights"

# By the values of the enums `Units::MomentumUnit` and `Units::LengthUnit`.
GEV_PER_UNIT_CODE = {0: GEV_PER_UNIT[b"MEV"], 1: GEV_PER_UNIT[b"GEV"]}
MM_PER_UNIT_CODE = {0: MM_PER_UNIT[b"MM"], 1: MM_PER_UNIT[b"CM"]}


def _get_row(items: Jagged, row: int) -> Columns:
    return {name: column[items.offsets[row] : items.offsets[row + 1]] for name, column in items.columns.items()}


def _resolve_links(links: Columns, particle_count: int, vertex_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the index of each particle's production vertex, and that of its mother. Both are -1 if there is none."""
    source, target = links["source"].astype(np.int64), links["target"].astype(np.int64)
    particle = np.maximum(source, target) - 1
    vertex = -np.minimum(source, target) - 1
    is_dangling = (particle < 0) | (particle >= particle_count) | (vertex < 0) | (vertex >= vertex_count)
    if is_dangling.any():
        raise ValueError(
            f"the link ({source[is_dangling][0]}, {target[is_dangling][0]}) does not join one of the "
            f"{particle_count} particles to one of the {vertex_count} vertices"
        )
    # The links are written vertex by vertex. After the library has read text, that order can differ from the ids'.
    linked_vertices, first_links = np.unique(vertex, return_index=True)
    if len(linked_vertices) == vertex_count:
        vertex = np.argsort(np.argsort(first_links))[vertex]
    is_outgoing = source < 0
    production_vertex = np.full(particle_count, -1)
    production_vertex[particle[is_outgoing]] = vertex[is_outgoing]
    # The incoming particle with the lowest id, which HepMC3 text lists first. The last element is for the vertex -1.
    first_incoming = np.full(vertex_count + 1, particle_count)
    np.minimum.at(first_incoming, vertex[~is_outgoing], particle[~is_outgoing])
    mother = first_incoming[production_vertex]
    return production_vertex, np.where(mother < particle_count, mother, -1)


def _decode_event(header: Columns, particles: Columns, vertices: Columns, links: Columns) -> HepMCEvent:
    """Convert one entry. `header` holds scalars. A corrupt event raises `ValueError`."""
    momentum_unit, length_unit = int(header["momentum_unit"]), int(header["length_unit"])
    if momentum_unit not in GEV_PER_UNIT_CODE or length_unit not in MM_PER_UNIT_CODE:
        raise ValueError(f"expected momentum_unit and length_unit to be 0 or 1, got {momentum_unit} and {length_unit}")
    production_vertex, mother = _resolve_links(links, len(particles["pid"]), len(vertices["x"]))
    # A vertex whose four coordinates are zero has no position of its own, like the vertex -1 in the added row.
    coordinates = np.stack([np.append(vertices[name], 0.0) for name in SPACETIME], axis=1)
    if not np.isfinite(coordinates).all():
        raise ValueError("a vertex position is not finite")
    positions = np.where(coordinates.any(axis=1, keepdims=True), coordinates[:, : len(POSITION)], np.nan)
    event_position = np.array([header[name] for name in POSITION], np.float64)
    positions = inherit_positions(positions[production_vertex], mother, event_position)
    columns = {name: particles[name].astype(np.float64 if name in P4 else np.int64) for name in particles}
    columns |= {"mother": mother, **dict(zip(POSITION, positions.T, strict=True))}
    units = GEV_PER_UNIT_CODE[momentum_unit], MM_PER_UNIT_CODE[length_unit]
    return make_event(int(header["event_number"]), float(header["weight"]), columns, *units)


class HepMCRootReader(RootReader, HepMCReader):
    """Reads the same batches as from HepMC text, so that the same events get the same detector simulation."""

    supported_options = ()

    @staticmethod
    def matches_tree(tree_name: str, branches: Branches) -> bool:
        return PARTICLE_BRANCHES["pid"] in branches and LINK_BRANCHES["source"] in branches

    def select_branches(self, branches: Branches) -> None:
        required_names = [*(PARTICLE_BRANCHES | VERTEX_BRANCHES | LINK_BRANCHES).values(), *HEADER_BRANCHES.values()]
        if missing_names := [name for name in (*required_names, WEIGHT_BRANCH) if name not in branches]:
            raise self.make_file_error(f"the HepMC3 tree lacks the branches {', '.join(missing_names)}")

    def get_entry_ranges(self) -> list[range]:
        return slice_range(range(self.num_entries), EVENTS_PER_RANGE)

    def read(self, entry_range: range) -> Iterator[Events | BadFileError]:
        for entries in slice_range(entry_range, EVENTS_PER_BATCH):
            yield from super().read(entries)

    def read_events(self, branches: Branches) -> Events:
        headers = {column: ak.to_numpy(branches[name]) for column, name in HEADER_BRANCHES.items()}
        headers["weight"] = ak.to_numpy(ak.fill_none(ak.firsts(branches[WEIGHT_BRANCH]), 1.0))
        tables = [branches.read_jagged("", names) for names in (PARTICLE_BRANCHES, VERTEX_BRANCHES, LINK_BRANCHES)]
        event_by_entry = {}
        for row, entry in enumerate(branches.entries):
            header = {column: values[row] for column, values in headers.items()}
            try:
                event_by_entry[entry] = _decode_event(header, *(_get_row(table, row) for table in tables))
            except ValueError as error:
                raise ValueError(f"event {entry} is corrupt: {error}") from error
        return self.build_events(event_by_entry)
