import pickle

import awkward as ak
import numpy as np
import pytest

from jettok.jagged import Jagged
from jettok.physics.kinematics import P4, compute_delta_r, compute_mass, to_p4_columns, to_pt_eta_phi
from jettok.trees.schema import RECO_DTYPES
from jettok.trees.traversal import get_root_p4
from jettok.trees.vectors import attach_vector_behavior, remove_vector_behavior


@pytest.fixture(scope="module")
def plain_jets(jets):
    return ak.to_packed(jets[:20])


@pytest.fixture(scope="module")
def reco(plain_jets):
    return Jagged.from_awkward(plain_jets.reco, RECO_DTYPES)


def test_jet_coordinates_are_those_of_the_reco_root(plain_jets, reco):
    jets = attach_vector_behavior(plain_jets)
    root_p4 = get_root_p4(reco)
    np.testing.assert_allclose([jets.pt, jets.eta, jets.phi], to_pt_eta_phi(root_p4))
    np.testing.assert_allclose(jets.mass**2, compute_mass(root_p4) ** 2, atol=0.01)
    assert jets[3].pt == attach_vector_behavior(plain_jets[3]).pt == pytest.approx(jets.pt[3])
    assert (jets[0] + jets[1]).energy == pytest.approx(root_p4[:2, 3].sum())
    assert jets.fields == plain_jets.fields


def test_delta_r_between_nodes_and_jets(plain_jets, reco):
    jets = attach_vector_behavior(plain_jets)
    expected = compute_delta_r(reco.stack(P4), get_root_p4(reco)[reco.row])
    np.testing.assert_allclose(ak.flatten(jets.reco.deltaR(jets)), expected, atol=1e-5)
    np.testing.assert_allclose(ak.flatten(jets.deltaR(jets.reco)), expected, atol=1e-5)
    np.testing.assert_allclose(ak.flatten(jets.truth.pt), np.hypot(*(ak.flatten(jets.truth[n]) for n in P4[:2])), 1e-6)


def test_jet_without_constituents_has_zero_momentum(plain_jets):
    empty_jets = ak.with_field(plain_jets, plain_jets.reco[:, :0], "reco")
    assert attach_vector_behavior(empty_jets).pt.to_list() == [0] * 20


def test_prediction_rows_keep_their_stored_coordinates(plain_jets, reco):
    columns = {name: plain_jets[name] for name in plain_jets.fields} | to_p4_columns(get_root_p4(reco))
    columns |= {"pt": np.arange(20.0), "eta": np.zeros(20), "tree": ak.mask(plain_jets.truth, np.arange(20) > 0)}
    columns["alternatives"] = ak.unflatten(ak.zip({"tree": plain_jets.truth}, depth_limit=1), 1)
    rows = attach_vector_behavior(ak.zip(columns, depth_limit=1))
    assert rows.pt.to_list() == list(range(20))
    assert rows.tree.mass[0] is None
    assert rows.tree.mass[1].to_list() == rows.truth.mass[1].to_list() == rows.alternatives.tree.mass[1, 0].to_list()
    assert ak.max(rows.deltaR(rows.reco[:, 0])) < 1e-5


@pytest.mark.parametrize(
    "operation",
    [
        lambda jets: ak.concatenate([jets[:5], jets[5:]]),
        lambda jets: jets[np.arange(20)],
        lambda jets: ak.flatten(ak.unflatten(jets, 4)),
        lambda jets: ak.with_field(jets, np.ones(20), "score"),
        lambda jets: pickle.loads(pickle.dumps(ak.concatenate([jets[:5], jets[5:]]))),
    ],
)
def test_behavior_survives_array_operations(plain_jets, operation):
    jets = attach_vector_behavior(plain_jets)
    result = operation(jets)
    assert result.pt.to_list() == jets.pt.to_list()
    assert result.reco.pt.to_list() == jets.reco.pt.to_list()


def test_other_arrays_get_no_behavior(plain_jets):
    attach_vector_behavior(plain_jets)
    assert not hasattr(plain_jets, "pt")
    assert not hasattr(ak.zip({"px": [3.0], "py": [4.0]}, with_name="Momentum2D"), "pt")


def test_removing_the_behavior_merges_named_and_plain_jets(plain_jets):
    mixed_jets = ak.concatenate([attach_vector_behavior(plain_jets), plain_jets])
    merged_jets = remove_vector_behavior(mixed_jets)
    assert merged_jets.type.content == plain_jets.type.content
    assert merged_jets.reco.px.to_list() == 2 * plain_jets.reco.px.to_list()
