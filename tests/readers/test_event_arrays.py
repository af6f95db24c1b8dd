"""`jets_from_arrays` with an axis of events, candidate indices and extra features."""

import awkward as ak
import numpy as np
import pytest
from array_samples import IS_REAL, P4
from nanoaod_samples import CONSTITUENT_COUNTS, make_pfnano_collections, write_pfnano

import jettok

COLLECTIONS = make_pfnano_collections()
JET_COUNTS = [len(counts) for counts in CONSTITUENT_COUNTS]


def group_by_jet(values):
    """From (events, rows of the index table) to (events, jets, constituents)."""
    counts = ak.flatten(COLLECTIONS["Jet"].nConstituents)
    return ak.unflatten(ak.unflatten(ak.flatten(values), counts), JET_COUNTS)


INDICES = group_by_jet(COLLECTIONS["JetPFCands"].pFCandsIdx)
CONSTITUENTS = group_by_jet(COLLECTIONS["PFCands"][COLLECTIONS["JetPFCands"].pFCandsIdx])


def test_grouped_arrays_give_the_jets_of_their_file(tmp_path):
    features = {"PFCands_trkQuality": CONSTITUENTS.trkQuality, "Jet_area": COLLECTIONS["Jet"].area}
    label = COLLECTIONS["Jet"].hadronFlavour
    jets = jettok.jets_from_arrays(CONSTITUENTS, label=label, weight=np.arange(9), features=features, candidate=INDICES)
    assert ak.num(jets).tolist() == JET_COUNTS
    assert jets.weight.tolist() == [[entry] * count for entry, count in enumerate(JET_COUNTS)]
    assert ak.almost_equal(jets.pt, COLLECTIONS["Jet"].pt, rtol=0.02, dtype_exact=False)
    path = write_pfnano(tmp_path / "nano.root", COLLECTIONS)
    expected = jettok.read_jets(path, jet_collection="Jet", features=list(features))
    for name in ("entry", "jet", "label", "Jet_area", "reco"):
        assert ak.array_equal(ak.flatten(jets[name]), expected[name], equal_nan=True, dtype_exact=False), name


def test_candidate_is_by_default_the_index_in_the_jet_with_padding():
    constituents = ak.mask(CONSTITUENTS, CONSTITUENTS.pt > 8)
    leaves = jettok.leaves(jettok.jets_from_arrays(constituents, features=["trkQuality"]).reco)
    assert ak.count(leaves.pt) == ak.count(constituents.pt) < ak.count(CONSTITUENTS.pt)
    assert ak.almost_equal(leaves.pt, CONSTITUENTS.pt[leaves.candidate], rtol=1e-5)
    assert leaves.trkQuality.tolist() == CONSTITUENTS.trkQuality[leaves.candidate].tolist()


@pytest.mark.parametrize("convert", [np.asarray, ak.from_iter])
def test_padded_arrays_with_an_event_axis(convert):
    p4 = P4[:, ::-1].reshape(2, 2, -1, 4)  # the padding comes first
    jets = jettok.jets_from_arrays(convert(p4), columns="px,py,pz,e", features={"copy_of_px": convert(p4[..., 0])})
    leaves = jettok.leaves(jets.reco)
    assert ak.flatten(ak.num(leaves, axis=2)).tolist() == IS_REAL.sum(axis=1).tolist()
    assert leaves.copy_of_px.tolist() == leaves.px.tolist()


def test_a_padded_column_can_be_a_feature():
    array = np.dstack([P4, P4[..., 1]]).swapaxes(1, 2)
    leaves = jettok.leaves(jettok.jets_from_arrays(array, columns="px,py,pz,e,part_py", features="part_py").reco)
    assert leaves.part_py.tolist() == leaves.py.tolist()


def test_missing_events_and_jets_and_chunks_without_jets():
    padded = ak.mask(ak.pad_none(CONSTITUENTS, 2, clip=True), np.arange(9) != 1)
    assert ak.num(jettok.jets_from_arrays(padded).reco, axis=2)[:3].tolist() == [[0, 0], [], [7, 0]]
    for chunk in (slice(3, 5), slice(0)):
        jets = jettok.jets_from_arrays(CONSTITUENTS[chunk], features=["trkQuality"], candidate=INDICES[chunk])
        assert jets.reco.trkQuality.tolist() == CONSTITUENTS[chunk].tolist()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"label": np.zeros(11, int)}, "label must be an array with the 9 events"),
        ({"weight": COLLECTIONS["Jet"].area[:, :1]}, "weight must be .* the jet counts of constituents"),
        ({"features": 3}, "features must be a dict"),
        ({"features": ["dedx"]}, "has no field 'dedx'"),
        ({"features": {"pt": CONSTITUENTS.pt}}, "'pt' is the name of one of jettok's own fields"),
        ({"features": {"a": CONSTITUENTS.pt[:, :, :2]}}, r"features\['a'\] must be .* each constituent"),
        ({"features": {"a": ["text"] * 9}}, r"features\['a'\] must be an array of numbers"),
        ({"features": {"a": 1.0}}, r"features\['a'\] must be an array, got float"),
        ({"candidate": INDICES + 0.5}, "candidate must hold 32-bit indices"),
        ({"candidate": COLLECTIONS["Jet"].nConstituents}, "candidate must be .* each constituent"),
    ],
)
def test_invalid_argument_is_named(arguments, message):
    with pytest.raises(jettok.JettokError, match=message):
        jettok.jets_from_arrays(CONSTITUENTS, **arguments)
