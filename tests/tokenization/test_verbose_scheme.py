"""The verbose scheme against the seven-constituent reference jet of its specification."""

from collections import namedtuple

import awkward as ak
import numpy as np
import pytest

import jettok
from jettok.jagged import Jagged
from jettok.physics.kinematics import P4, from_pt_eta_phi
from jettok.tokenization.verbose import compute_node_quantities
from jettok.trees.schema import RECO_DTYPES, use_float64_momenta

QUANTITIES = ("C", "lEne", "lEta", "lPhi", "rEne", "rEta", "rPhi")
Child = namedtuple("Child", ("parent", *QUANTITIES, "Ch", "PID", "closing_bracket_count"))

ROOT = {"Pt": 23.9344, "Eta": 0.408515, "Phi": 3.12396, "Ene": 26.4747}
LEFT = np.nan
CHILDREN = [
    Child(0, 0, 0.961521, -0.905909, 3.07515, 0.961521, -0.0125, -0.000453628, 0, 5, 0),
    Child(1, 0, 0.963138, 0.961912, -1.78703, 0.963138, 0.00853066, 0.00873275, 0, 5, 0),
    Child(2, 0, 0.926714, -0.709824, 2.0613, 0.926714, -0.0130085, -0.0126826, 0, 5, 0),
    Child(3, 0, 0.862889, -0.422096, -2.23227, 0.862889, -0.0104727, 0.0133601, 1, 4, 0),
    Child(4, 0, 0.615834, 0.692287, -1.72699, 0.615834, 0.0727701, 0.117426, 0, 5, 2),
    Child(4, 1, LEFT, -0.692287, 1.4146, 0.384166, -0.123453, -0.177901, 1, 4, 0),
    Child(6, 0, 0.569539, 0.146375, 2.57418, 0.569539, -0.0059779, -0.0238852, 0, 3, 2),
    Child(6, 1, LEFT, -0.146375, -0.567412, 0.430461, 0.00782522, 0.0322349, 1, 4, 6),
    Child(3, 1, LEFT, 0.422088, 0.909315, 0.137111, 0.0655412, -0.087044, -1, 4, 4),
    Child(2, 1, LEFT, 0.709819, -1.08029, 0.0732861, 0.162563, 0.171277, 0, 3, 4),
    Child(1, 1, LEFT, -0.96191, 1.35457, 0.0368616, -0.221852, -0.211725, 0, 3, 4),
    Child(0, 1, LEFT, 0.905922, -0.0664389, 0.0384792, 0.337128, 0.0133072, 0, 3, 3),
]


@pytest.fixture(scope="module")
def reference_jet():
    """Energies and directions follow from the parent's. Two children's momenta are scaled to sum to the parent's."""
    parents = [-1, *(child.parent for child in CHILDREN)]
    nodes = [(ROOT["Ene"], ROOT["Eta"], ROOT["Phi"])]
    for child in CHILDREN:
        energy, eta, phi = nodes[child.parent]
        nodes.append((energy * child.rEne, eta + child.rEta, phi + child.rPhi))
    energy, eta, phi = np.array(nodes).T
    momenta = from_pt_eta_phi(np.ones(len(nodes)), eta, phi, 0.0)[:, :3]
    momenta[0] *= ROOT["Pt"]
    for parent in sorted(set(parents[1:])):
        is_child = np.array(parents) == parent
        scales, *_ = np.linalg.lstsq(momenta[is_child].T, momenta[parent])
        momenta[is_child] *= scales[:, None]
    tree = []
    for index, (charge, class_label) in enumerate([(0, 5), *((child.Ch, child.PID) for child in CHILDREN)]):
        pid = 0 if index in parents else {3: 22, 4: 211 * charge, 5: 130}[class_label]
        p4 = dict(zip(P4, (*momenta[index], energy[index]), strict=True))
        tree.append(dict.fromkeys(RECO_DTYPES, 0) | p4 | {"parent": parents[index], "pid": pid, "charge": charge})
    return ak.Array([{"reco": tree}])


def test_quantities_match_the_reference(reference_jet):
    quantities = compute_node_quantities(Jagged.from_awkward(reference_jet.reco, use_float64_momenta(RECO_DTYPES)))
    for name, expected in ROOT.items():
        assert quantities[name][0] == pytest.approx(expected, rel=1e-5)
    for name in QUANTITIES:
        expected = [getattr(child, name) for child in CHILDREN]
        tolerance = 1e-3 if name in ("lEta", "lPhi") else 1e-5
        np.testing.assert_allclose(quantities[name][1:], expected, atol=tolerance, err_msg=name)


def test_tokens_match_the_reference(reference_jet):
    expected = "<s> ( < T Pt Eta Phi Ene Ch=0 >"
    for child in CHILDREN:
        leftover = "lEne=left" if np.isnan(child.lEne) else "lEne"
        expected += f" ( < C{child.C} {leftover} lEta lPhi > ( < P rEne rEta rPhi Ch={child.Ch} PID={child.PID} >"
        expected += " )" * child.closing_bracket_count
    tokenizer = jettok.JetTokenizer("verbose")
    tokens = tokenizer.decode(tokenizer(reference_jet)["input_ids"][0]).split()
    unbinned = [token if token.startswith(("Ch=", "PID=", "lEne=left")) else token.split("=")[0] for token in tokens]
    assert unbinned == [*expected.split(), "</s>"]


def test_n_constituents_take_36_n_minus_24_tokens(jets):
    lengths = np.array([len(ids) for ids in jettok.JetTokenizer("verbose")(jets)["input_ids"]])
    assert lengths.min() == 12
    assert (lengths == 36 * ak.sum(jets.reco.pid != 0, axis=1).to_numpy() - 24).all()


def test_more_bins_reduce_the_round_trip_error(jets):
    def compute_median_error(bins):
        tokenizer = jettok.JetTokenizer("verbose", bins=bins)
        decoded = tokenizer.decode_trees(tokenizer(jets)["input_ids"])
        return np.median(ak.flatten(abs(decoded.px - jets.reco.px) / jets.reco.energy))

    assert compute_median_error(2000) < 0.002 < compute_median_error(100) < 0.05
