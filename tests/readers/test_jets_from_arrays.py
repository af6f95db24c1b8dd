import awkward as ak
import numpy as np
import pytest
import vector
from array_samples import COUNTS, ETA, IS_REAL, P4, PHI, PID, PT, assert_sample_jets, get_leaves
from writers import write_tree

import jettok


def make_jagged(values):
    return ak.unflatten(np.broadcast_to(values, IS_REAL.shape)[IS_REAL], COUNTS)


def make_records(**fields):
    return ak.zip({name: make_jagged(values) for name, values in ({"pt": PT, "eta": ETA, "phi": PHI} | fields).items()})


def mask_padding(values):
    """Put a plausible value under the mask, so that ignoring the mask changes the jets."""
    is_padding = np.broadcast_to(~IS_REAL.T, values.T.shape).T
    return np.ma.array(np.where(is_padding, 1.0, values), mask=is_padding)


CARTESIAN_FIELDS = {name: make_jagged(P4[..., axis]) for axis, name in enumerate(("px", "py", "pz", "E"))}
POLAR_DTYPE = [("pt", float), ("eta", float), ("phi", float)]
RECORD_INPUTS = {
    "awkward": lambda: ak.zip(CARTESIAN_FIELDS),
    "vector cartesian": lambda: vector.zip(CARTESIAN_FIELDS),
    "vector polar": lambda: vector.zip(dict(ak.unzip(make_records(mass=0.0), how=dict))),
    "vector numpy": lambda: vector.array({"pt": PT, "eta": ETA, "phi": PHI, "M": 0 * PT}),
    "dict of lists": lambda: {"pt": make_jagged(PT), "eta": make_jagged(ETA), "phi": make_jagged(PHI)},
    "dict with rapidity": lambda: {"pt": PT, "y": ETA, "phi": PHI},
    "python lists": lambda: make_records().tolist(),
    "none padding": lambda: ak.pad_none(make_records(), 9),
    "missing jet": lambda: ak.mask(make_records(), COUNTS > 0),
    "vertex position fields": lambda: make_records(x=0.1, y=0.2, z=30.0, t=1.0),
    "dict of masked arrays": lambda: {"pt": mask_padding(PT), "eta": mask_padding(ETA), "phi": mask_padding(PHI)},
    "masked structured": lambda: mask_padding(np.stack([PT, ETA, PHI], axis=-1)).copy().view(POLAR_DTYPE)[..., 0],
}


@pytest.mark.parametrize("name", RECORD_INPUTS)
def test_record_inputs(name, compact):
    jets = jettok.jets_from_arrays(RECORD_INPUTS[name]())
    assert_sample_jets(jets)
    assert "[?] @0" in compact.decode(compact(jets[0])["input_ids"])
    assert np.isnan(ak.flatten(jets.reco.charge).to_numpy()).all()


@pytest.mark.parametrize("array", [mask_padding(P4), P4.tolist(), ak.Array(P4)], ids=["masked", "lists", "awkward"])
def test_padded_inputs(array):
    assert_sample_jets(jettok.jets_from_arrays(array, columns="px,py,pz,e"))


def test_units_argument():
    assert_sample_jets(jettok.jets_from_arrays(P4 * 1000, columns=["px", "py", "pz", "e"], units="MeV"))


@pytest.mark.parametrize(("constituents", "jet_count"), [([], 0), ([[], []], 2), (make_records()[:0], 0)])
def test_empty_inputs(constituents, jet_count):
    assert ak.num(jettok.jets_from_arrays(constituents).reco).tolist() == [0] * jet_count


@pytest.mark.parametrize("transverse_field", ["d0", "dxy"])
def test_nanoaod_records_give_the_same_jet_as_their_file(tmp_path, transverse_field):
    fields = {
        "pt": [60.0, 30, 20, 10],
        "eta": [0.1, 0.2, 0.15, 0.1],
        "phi": [0.0, 0.1, -0.1, 0.05],
        "mass": [0.14, 0, 0, 0],
        "charge": [1, 0, 0, 0],
        "pdgId": [211, 22, 130, 1],
        "puppiWeight": [1, 0.5, 0, 1],
        transverse_field: [0.01, -1, -1, -1],
        f"{transverse_field}Err": [0.002, -1, -1, -1],
    }
    records = ak.zip({name: [values] for name, values in fields.items()})
    write_tree(tmp_path / "nano.root", "Events", {f"PFCands_{name}": records[name] for name in fields})
    jets = jettok.jets_from_arrays(records)
    assert ak.array_equal(jets.reco, jettok.read_jets(tmp_path / "nano.root").reco, equal_nan=True)
    leaves = get_leaves(jets)
    pt_by_pid = dict(zip(leaves.pid.tolist(), np.hypot(leaves.px, leaves.py).tolist(), strict=True))
    assert pt_by_pid == pytest.approx({211: 60, 22: 15, 130: 10})
    assert leaves.d0[leaves.pid == 211].tolist() == pytest.approx([-0.1])


def test_convention_comes_from_the_record_name_or_the_argument():
    records = make_records(pdgId=PID, d0=0.01, d0Err=0.002)
    with pytest.raises(jettok.JettokError, match=r"d0Err.*convention='cms'"):
        jettok.jets_from_arrays(records)
    for jets, expected_d0 in (
        (jettok.jets_from_arrays(records, convention="jettok"), 0.01),
        (jettok.jets_from_arrays(records, convention="cms"), -0.1),
        (jettok.jets_from_arrays(ak.with_name(records, "PFCand")), -0.1),
        (jettok.jets_from_arrays(make_records(pid=PID, d0=0.01, d0_err=0.002)), 0.01),
    ):
        leaves = get_leaves(jets)
        np.testing.assert_allclose(leaves.d0[leaves.charge != 0], expected_d0)
        assert np.isnan(leaves.d0[leaves.charge == 0].to_numpy()).all()


def test_true_species_become_detector_classes():
    leaves = get_leaves(jettok.jets_from_arrays(make_records(pid=PID)))
    classes = set(zip(leaves.pid.tolist(), leaves.charge.tolist(), strict=True))
    assert classes == {(22, 0), (-211, -1), (211, 1), (130, 0), (-11, 1)}


def test_invisible_particles_are_counted_and_placeholder_ids_are_unknown():
    constituents = [[{"pt": 10, "eta": 0, "phi": 0, "pid": pid}] for pid in (14, 1000022, -999, None, 22)]
    jets = jettok.jets_from_arrays(constituents)
    assert jets.reco.pid.tolist() == [[], [], [0], [0], [22]]
    assert jets.attrs["tally"]["candidates: dropped, neutrino"] == 1
    assert jets.attrs["tally"]["candidates: dropped, invisible particle"] == 1


@pytest.mark.parametrize(
    ("label", "expected"),
    [
        ([[0, 0, 1], [0, 0, 0], [1, 0, 0], [0, 1, 0]], [2, -1, 0, 1]),
        (np.ma.array([3, 4, 5, 6], mask=[0, 1, 0, 0]), [3, -1, 5, 6]),
        (ak.Array([3, None, 5, 2**60 + 1]), [3, -1, 5, 2**60 + 1]),
        ([True, False, True, True], [1, 0, 1, 1]),
    ],
)
def test_missing_labels_become_minus_one(label, expected):
    jets = jettok.jets_from_arrays(make_records(), label=label, weight=[1, -2, 0.5, 0])
    assert jets.label.tolist() == expected
    assert jets.weight.tolist() == [1, -2, 0.5, 0]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"constituents": None}, "constituents .*None"),
        ({"constituents": 5}, "constituents .*int 5"),
        ({"constituents": "jets.root"}, r"constituents .*'jets\.root'"),
        ({"constituents": {"pt": 1, "eta": 2, "phi": 3}}, "constituents .*'pt': 1"),
        ({"constituents": {"pt": [[1, 2]], "eta": [[1]], "phi": [[1, 2, 3]]}}, "constituents .*'eta'"),
        ({"constituents": make_records()[None, None]}, "at most one leading axis of events"),
        ({"constituents": [[1.0, 2.0]]}, "constituents must have the fields"),
        ({"constituents": [[{"pt": "a", "eta": 0, "phi": 0}]]}, r"constituents\['pt'\] .*<U1"),
        ({"constituents": [[{"pt": [1], "eta": 0, "phi": 0}]]}, r"constituents\['pt'\]"),
        ({"constituents": make_records(pid=np.arange(8) % 5 + 1)}, r"pid .*\[1, 2, 3, 4, 5\]"),
        ({"constituents": make_records(pid=PID, pdgId=PID)}, "two fields for pid"),
        ({"constituents": make_records(charge=0.3)}, r"charge .*0\.3"),
        ({"constituents": make_records(puppi_weight=2.0)}, "puppi_weight .*2"),
        ({"columns": "pt,eta,phi"}, "columns='pt,eta,phi' requires a padded array"),
        ({"columns": 5}, "columns .*5"),
        ({"units": 1000}, "units .*1000"),
        ({"convention": "atlas"}, "convention .*'atlas'"),
        ({"algorithm": [1]}, r"algorithm .*\[1\]"),
        ({"label": 3}, "label .*4 jets, got int 3"),
        ({"label": [1, 2]}, r"label .*\[1, 2\]"),
        ({"label": list("abcd")}, "label .*<U1"),
        ({"label": [0.5, 1, 1, 1]}, r"label .*0\.5"),
        ({"label": [[1, 1]] * 4}, r"label .*\[1, 1\]"),
        ({"label": [[1], [1, 2], [], []]}, r"label .*\[1, 2\]"),
        ({"weight": "heavy"}, "weight .*'heavy'"),
        ({"weight": [1, 1, 1, np.nan]}, "weight .*nan"),
        ({"weight": np.ones((4, 2))}, "weight must be one finite number"),
    ],
)
def test_invalid_argument_is_named_with_its_value(arguments, message):
    with pytest.raises(jettok.JettokError, match=message):
        jettok.jets_from_arrays(**({"constituents": make_records()} | arguments))
