"""Parses the text of one HepMC 2 or HepMC 3 event into columns. A corrupt or incomplete event raises `ValueError`.

pyhepmc 2.16 is not used: it takes 0.7 to 1.7 times this parser's CPU time on Herwig, Sherpa and Pythia files, but of 18
truncated or corrupt listings that this parser rejects, it accepted 17 without an exception and crashed on the other.
"""

import math
import re
from dataclasses import dataclass

import numpy as np

from jettok.jagged import Columns
from jettok.physics.kinematics import P4

GEV_PER_UNIT = {b"GEV": 1.0, b"MEV": 1e-3}
MM_PER_UNIT = {b"MM": 1.0, b"CM": 10.0}
POSITION = ("x", "y", "z")
MAX_MAGNITUDE = 1e18  # of momenta and positions in the file's units; the square must fit in float32

# These bound the memory of the parsed lines, which is many times the size of the text.
MAX_LINE_COUNT = 2_000_000
MAX_LINE_BYTES = 2**20

LISTING_MARKER = b"\nHepMC::"
GRAPH_LINE = re.compile(rb"\n[PV] +-?\d+ +-?\d")
GRAPH_TAGS = (b"P ", b"V ")
# Attributes, cross section, PDF, heavy ion, weight names, tool, units, weights and comments.
OTHER_TAGS = {b"A", b"C", b"F", b"H", b"N", b"T", b"U", b"W", b"#"}

# The fields of a line after its tag, in order. "_" marks a field that is not parsed.
HEPMC2_VERTEX = "barcode _ x y z _ orphan_count outgoing_count weight_count"
HEPMC2_PARTICLE = "_ pid px py pz energy _ status _ _ end_vertex flow_count"
HEPMC1_PARTICLE = "_ pid px py pz energy status _ _ end_vertex flow_count"
HEPMC2_EVENT = "number mpi_count scale alpha_qcd alpha_qed process signal_vertex vertex_count beam_1 beam_2 seed_count"
HEPMC1_EVENT = "number scale alpha_qcd alpha_qed process signal_vertex vertex_count seed_count"
HEPMC3_PARTICLE = "id origin pid px py pz energy _ status"
FLOAT_FIELDS = {*P4, *POSITION}  # all others are integers
LIST_ITEM_SIZES = {"flow_count": 2, "weight_count": 1}  # fields per item of the list that follows such a count
_HEPMC3_POSITION = rb"(?:\s+@\s+(\S+)\s+(\S+)\s+(\S+)\s+\S+)?\s*"
HEPMC3_EVENT = re.compile(rb"E\s+(-?\d+)\s+(\d+)\s+(\d+)" + _HEPMC3_POSITION)
HEPMC3_VERTEX = re.compile(rb"V\s+(-\d+)\s+-?\d+\s+\[\s*(\d*)[\d,\s]*\]" + _HEPMC3_POSITION)


@dataclass(frozen=True)
class HepMCEvent:
    """One parsed event.

    Args:
        number: The event number.
        weight: The first weight, or 1.
        gev_per_unit: The momentum unit that the file declares.
        particles: `PARTICLE_FIELDS`, with positions in mm and momenta in the file's unit.
    """

    number: int
    weight: float
    gev_per_unit: float
    particles: Columns


def _make_line_error(line: bytes) -> ValueError:
    return ValueError(f"malformed line {line[:60].decode('ascii', 'replace')!r}")


def _validate_count(subject: str, actual_count: int, declared_count: int) -> None:
    if actual_count != declared_count:
        raise ValueError(f"expected {declared_count} {subject}, got {actual_count}")


def _parse_table(lines: list[bytes], tag: bytes, fields: str) -> np.ndarray:
    """Parse the named `fields` of the lines that start with `tag` into a structured array."""
    lines = [line.rstrip() for line in lines if line.startswith(tag)]
    index_by_name = {name: index for index, name in enumerate(fields.split(), 1) if name != "_"}
    dtype = np.dtype([(name, "f8" if name in FLOAT_FIELDS else "i8") for name in index_by_name])
    if not lines:
        return np.zeros(0, dtype)
    table = np.loadtxt(lines, dtype, usecols=list(index_by_name.values()), ndmin=1, comments=None)

    # A lost or stray space shifts the fields of a line, and changes the total number of fields.
    expected_count = len(table) * len(fields.split())
    for name in index_by_name.keys() & LIST_ITEM_SIZES.keys():
        expected_count += LIST_ITEM_SIZES[name] * table[name].sum()
    is_blank = np.frombuffer(b"".join(lines), np.uint8) <= ord(" ")  # Without a separator, tags start no field.
    field_count = int(np.count_nonzero(is_blank[:-1] & ~is_blank[1:]))
    _validate_count(f"fields in the {tag.decode()} lines", field_count, expected_count)
    return table


def _find_first_indices(keys: np.ndarray, queries: np.ndarray) -> np.ndarray:
    """Return the index of the first occurrence of each query in `keys`, or -1."""
    if not len(keys):
        return np.full(len(queries), -1)
    order = np.argsort(keys, kind="stable")
    indices = order[np.minimum(np.searchsorted(keys[order], queries), len(keys) - 1)]
    return np.where(keys[indices] == queries, indices, -1)


def _parse_hepmc2_header(line: bytes) -> tuple[bool, dict[str, bytes], list[bytes]]:
    """Return whether the event is in HepMC 1's dialect, the fixed fields of its E line, and its weights."""
    values = line.split()[1:]
    # HepMC 1 has the scale, a float, where HepMC 2 has the number of parton interactions.
    is_hepmc1 = len(values) > 1 and not values[1].lstrip(b"-").isdigit()
    names = (HEPMC1_EVENT if is_hepmc1 else HEPMC2_EVENT).split()
    header = dict(zip(names, values, strict=False))
    if not header.get("seed_count", b"").isdigit() or len(values) <= len(names) + int(header["seed_count"]):
        raise _make_line_error(line)
    weight_count, *weights = values[len(names) + int(header["seed_count"]) :]
    _validate_count("weights", len(weights), int(weight_count))
    return is_hepmc1, header, weights


def _parse_hepmc2_graph(lines: list[bytes], declared_vertex_count: int, particle_fields: str) -> Columns:
    """A vertex line is followed by its orphans (incoming particles without an origin), then its outgoing particles."""
    is_vertex = np.array([line.startswith(b"V") for line in lines], bool)
    vertices = _parse_table(lines, b"V", HEPMC2_VERTEX)
    particles = _parse_table(lines, b"P", particle_fields)
    _validate_count("vertices", len(vertices), declared_vertex_count)
    declared_counts = vertices["orphan_count"] + vertices["outgoing_count"]
    _validate_count("particles", len(particles), declared_counts.sum())
    vertex_lines = np.flatnonzero(is_vertex)
    particle_counts = np.diff(vertex_lines, append=len(lines)) - 1
    if (is_miscounted := particle_counts != declared_counts).any():
        index = is_miscounted.argmax()
        raise ValueError(
            f"vertex {vertices['barcode'][index]} declares {declared_counts[index]} particles, "
            f"but {particle_counts[index]} follow it"
        )
    barcodes, barcode_counts = np.unique(vertices["barcode"], return_counts=True)
    if len(barcodes) < len(vertices):
        raise ValueError(f"{barcode_counts.max()} vertices have the same barcode, {barcodes[barcode_counts.argmax()]}")
    end_vertices = particles["end_vertex"]
    is_dangling = (end_vertices != 0) & (_find_first_indices(vertices["barcode"], end_vertices) < 0)
    if is_dangling.any():
        raise ValueError(f"the end vertex {end_vertices[is_dangling][0]} does not exist")

    vertex_index = np.repeat(np.arange(len(vertices)), declared_counts)
    is_orphan = np.flatnonzero(~is_vertex) - vertex_lines[vertex_index] <= vertices["orphan_count"][vertex_index]
    mother = _find_first_indices(end_vertices, vertices["barcode"])[vertex_index]
    columns = {name: particles[name] for name in ("pid", "status", *P4)}
    columns["mother"] = np.where(is_orphan, -1, mother)
    return columns | {name: vertices[name][vertex_index] for name in POSITION}


def _parse_hepmc3_vertices(lines: list[bytes]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each vertex's id, its first incoming particle's id or 0, and its position or NaN; shape (n, 3)."""
    vertex_ids = []
    mother_ids = []
    positions = []
    for line in lines:
        if not (match := HEPMC3_VERTEX.fullmatch(line)):
            raise _make_line_error(line)
        vertex_id, mother_id, *position = match.groups(b"nan")
        vertex_ids.append(int(vertex_id))
        mother_ids.append(int(mother_id or 0))
        positions.append(position)
    return np.array(vertex_ids, np.int64), np.array(mother_ids, np.int64), np.array(positions, float).reshape(-1, 3)


def inherit_positions(positions: np.ndarray, mother: np.ndarray, event_position: np.ndarray) -> np.ndarray:
    """Replace each NaN position by that of the nearest ancestor that has one, or else by `event_position`."""
    positions = np.vstack([positions, event_position])  # so that a mother of -1 selects the event's position
    source = np.append(np.where(np.isnan(positions[:-1]).all(axis=1), mother, np.arange(len(mother))), -1)
    for _ in range(len(mother).bit_length()):  # pointer doubling, which also terminates on a cycle
        source = source[source]
    inherited = positions[source[:-1]]
    return np.where(np.isnan(inherited).all(axis=1, keepdims=True), event_position, inherited)


def _parse_hepmc3_graph(
    lines: list[bytes], declared_vertex_count: int, declared_particle_count: int, event_position: np.ndarray
) -> Columns:
    """A particle's origin is the id of its only mother (positive), of its vertex (negative), or 0."""
    particles = _parse_table(lines, b"P", HEPMC3_PARTICLE)
    _validate_count("particles", len(particles), declared_particle_count)
    if (is_misnumbered := particles["id"] != np.arange(1, len(particles) + 1)).any():
        index = is_misnumbered.argmax()
        raise ValueError(f"particle ids must be consecutive from 1: expected {index + 1}, got {particles['id'][index]}")
    vertex_ids, mother_ids, positions = _parse_hepmc3_vertices([line for line in lines if line.startswith(b"V")])
    origin = particles["origin"]
    vertex_index = _find_first_indices(vertex_ids, origin)
    mother_id = np.where(origin > 0, origin, np.append(mother_ids, 0)[vertex_index])
    is_dangling = ((origin < 0) & (vertex_index < 0)) | (mother_id > len(particles))
    if is_dangling.any():
        raise ValueError(f"the origin of particle {particles['id'][is_dangling][0]} does not exist")
    vertex_count = len(vertex_ids) + np.count_nonzero(np.bincount(origin[origin > 0]))
    if vertex_count < declared_vertex_count:
        raise ValueError(f"expected {declared_vertex_count} vertices, got {vertex_count}")

    mother = mother_id - 1
    positions = np.vstack([positions, np.full(3, np.nan)])[vertex_index]
    positions = inherit_positions(positions, mother, event_position)
    columns = {name: particles[name] for name in ("pid", "status", *P4)}
    return columns | {"mother": mother} | dict(zip(POSITION, positions.T, strict=True))


def validate_listing_header(text: bytes) -> None:
    """Reject particles outside any event, which remain when the E line of a listing's first event is corrupt."""
    if GRAPH_LINE.search(text):
        raise ValueError("a listing has particle or vertex lines before its first event line")


def _split_lines(text: bytes) -> list[bytes]:
    """Return the lines of an event, without the footer of its listing and the header of the next one."""
    text, _, listing_header = text.partition(LISTING_MARKER)
    validate_listing_header(listing_header)
    if len(text) <= MAX_LINE_BYTES:
        return text.strip().splitlines()
    line_count = max(text.count(b"\n"), text.count(b"\r"))
    if line_count > MAX_LINE_COUNT:
        raise ValueError(f"it has {line_count:,} lines; the limit is {MAX_LINE_COUNT:,}")
    lines = text.strip().splitlines()
    if (line_bytes := max(map(len, lines))) > MAX_LINE_BYTES:
        raise ValueError(f"it has a line of {line_bytes:,} bytes; the limit is {MAX_LINE_BYTES:,}")
    return lines


def _parse_other_lines(lines: list[bytes]) -> dict[bytes, list[bytes]]:
    """Return the fields of the units and weights lines by tag."""
    line_by_prefix = {line[:2].rstrip(): line for line in lines if line.strip()}
    for prefix, line in line_by_prefix.items():
        if prefix not in OTHER_TAGS and not prefix.startswith(b"#"):
            raise _make_line_error(line)
    return {tag: line_by_prefix[tag].split()[1:] for tag in (b"U", b"W") if tag in line_by_prefix}


def _parse_units(fields: list[bytes]) -> tuple[float, float]:
    """Return the momentum unit in GeV and the length unit in mm."""
    match [field.upper() for field in fields]:
        case [momentum_unit, length_unit] if momentum_unit in GEV_PER_UNIT and length_unit in MM_PER_UNIT:
            return GEV_PER_UNIT[momentum_unit], MM_PER_UNIT[length_unit]
    units = b" ".join(fields).decode("ascii", "replace")
    raise ValueError(f"expected the units GEV or MEV and MM or CM, got {units!r}")


def parse_event(text: bytes) -> HepMCEvent:
    """Parse the text from one E line to the next. Raises `ValueError`, or `OverflowError` for a huge integer."""
    header_line, *lines = _split_lines(text)
    graph_lines = [line for line in lines if line.startswith(GRAPH_TAGS)]
    fields_by_tag = _parse_other_lines([line for line in lines if not line.startswith(GRAPH_TAGS)])
    if match := HEPMC3_EVENT.fullmatch(header_line):
        number, vertex_count, particle_count, *event_position = match.groups(b"0")
        particles = _parse_hepmc3_graph(
            graph_lines, int(vertex_count), int(particle_count), np.array(event_position, float)
        )
        weights = fields_by_tag.get(b"W", [])
    else:
        is_hepmc1, header, weights = _parse_hepmc2_header(header_line)
        number = header["number"]
        particle_fields = HEPMC1_PARTICLE if is_hepmc1 else HEPMC2_PARTICLE
        particles = _parse_hepmc2_graph(graph_lines, int(header["vertex_count"]), particle_fields)

    gev_per_unit, mm_per_unit = _parse_units(fields_by_tag.get(b"U", [b"GEV", b"MM"]))
    return make_event(int(number), float(weights[0]) if weights else 1.0, particles, gev_per_unit, mm_per_unit)


def make_event(number: int, weight: float, particles: Columns, gev_per_unit: float, mm_per_unit: float) -> HepMCEvent:
    """Check that an event's values are finite, and convert its positions to mm."""
    if not math.isfinite(weight):
        raise ValueError(f"the weight {weight} is not finite")
    for name in (*P4, *POSITION):
        magnitude = np.abs(particles[name]).max(initial=0)
        if not magnitude < MAX_MAGNITUDE:
            raise ValueError(f"{name} is not finite or is out of range: {magnitude:g}")
    positions = {name: particles[name] * mm_per_unit for name in POSITION}
    return HepMCEvent(np.int64(number).item(), weight, gev_per_unit, particles | positions)
