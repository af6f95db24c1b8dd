import numpy as np
import pytest

from jettok.cut_flow import CutFlow
from jettok.jagged import Jagged
from jettok.readers.record import INVALID_RECORD, find_prompt_vertices, validate_records

COLLISION_Z = 30.0
DECAY_Z = 34.0
# Rows are (pid, status, mother, z). In each record, a displaced final particle precedes any prompt one.
RECORDS = {
    "statuses 1, 2 and 3": [
        (2212, 3, -1, 0.0),
        (5, 3, 0, COLLISION_Z),
        (92, 2, 1, COLLISION_Z),
        (511, 2, 2, COLLISION_Z),
        (211, 1, 3, DECAY_Z),
        (211, 1, 2, COLLISION_Z),
    ],
    "partons inside a decay": [
        (2212, 4, -1, 0.0),
        (81, 11, 0, COLLISION_Z),
        (511, 2, 1, COLLISION_Z),
        (2, 11, 2, DECAY_Z),
        (211, 1, 3, DECAY_Z),
        (211, 1, 1, COLLISION_Z),
    ],
    "long-lived boson": [
        (2212, 4, -1, 0.0),
        (21, 21, 0, COLLISION_Z),
        (36, 22, 1, COLLISION_Z),
        (13, 1, 2, DECAY_Z),
        (211, 1, 1, COLLISION_Z),
    ],
    "only tau decays": [(11, 3, -1, 0.0), (23, 3, 0, COLLISION_Z), (15, 2, 1, COLLISION_Z), (211, 1, 2, DECAY_Z)],
    "cycle": [
        (511, 2, 1, COLLISION_Z),
        (21, 11, 2, COLLISION_Z),
        (21, 11, 1, COLLISION_Z),
        (211, 1, 0, DECAY_Z),
        (211, 1, 2, COLLISION_Z),
    ],
    "no mothers": [(211, 1, -1, DECAY_Z), (211, 1, -1, COLLISION_Z), (22, 1, -1, COLLISION_Z)],
}


def make_particles(*records):
    pid, status, mother, z = map(np.array, zip(*(row for record in records for row in record), strict=True))
    columns = {"pid": pid, "status": status, "mother": mother, "x": z / 100, "y": -z / 100, "z": z}
    return Jagged.from_counts(np.array([len(record) for record in records]), columns)


@pytest.mark.parametrize("name", RECORDS)
def test_prompt_vertices_give_the_collision_point(name):
    for positions in find_prompt_vertices(make_particles([], RECORDS[name])):
        assert positions.tolist() == [[0, 0, 0], [0.3, -0.3, COLLISION_Z]]


@pytest.mark.parametrize("mother", [7, 4], ids=["out of range", "final particle"])
@pytest.mark.parametrize(("invalid_count", "expected_counts"), [(1, [0, 6, 6]), (2, [0, 0, 0])])
def test_records_with_invalid_mothers_are_removed_and_counted(mother, invalid_count, expected_counts):
    valid = RECORDS["statuses 1, 2 and 3"]
    invalid = [*valid, (22, 1, mother, COLLISION_Z)]
    cut_flow = CutFlow()
    records = validate_records(make_particles(*[invalid] * invalid_count, *[valid] * (3 - invalid_count)), cut_flow)
    assert ([0, 0, 0] if records.particles is None else records.particles.counts.tolist()) == expected_counts
    assert cut_flow == {f"events: {INVALID_RECORD}": expected_counts.count(0)}
    assert records.collision[0].tolist() == [0.3, -0.3, COLLISION_Z]


def test_secondaries_of_full_simulation_may_have_final_mothers():
    record = [*RECORDS["statuses 1, 2 and 3"], (11, 0, 5, 900.0)]
    assert validate_records(make_particles(record), CutFlow()).particles.size == 7
