"""Cut expressions, against a plain loop over `vector`'s four-momenta."""

import math

import awkward as ak
import numpy as np
import pytest
import vector

from jettok.cuts import parse_cut_variables, select_jets
from jettok.errors import JettokError

JET_COUNT = 200


@pytest.fixture(scope="module")
def cut_jets():
    rng = np.random.default_rng(0)
    rows = []
    for index in range(JET_COUNT):
        p4 = vector.obj(pt=rng.uniform(10, 60), eta=rng.uniform(-3, 3), phi=rng.uniform(-3, 3), mass=rng.uniform(1, 9))
        constituent_count = int(rng.integers(1, 6))
        node = {"px": p4.px, "py": p4.py, "pz": p4.pz, "energy": p4.energy}
        rows.append(
            {
                "reco": [node] * (2 * constituent_count - 1),
                "size": constituent_count,
                "flavour": int(rng.choice([1, 4, 5])),
                "Jet.BTag": int(rng.integers(4)),
                "is_tight": bool(rng.integers(2)),
                "score": None if index % 7 == 0 else rng.random(),
                "event": 2**40 + index,
                "file": "a.root",
            }
        )
    return ak.Array(rows)


@pytest.mark.parametrize(
    ("expression", "predicate"),
    [
        ("pt > 30 and abs(eta) < 2.4", lambda p4, jet: p4.pt > 30 and abs(p4.eta) < 2.4),
        ("pt>30&&fabs(eta)<2.4", lambda p4, jet: p4.pt > 30 and abs(p4.eta) < 2.4),
        ("pt > 30 & flavour == 5", lambda p4, jet: p4.pt > 30 and jet["flavour"] == 5),
        ("(mass > 5) | ~(phi > -1)", lambda p4, jet: p4.mass > 5 or p4.phi <= -1),
        ("!is_tight || pt > 40 && eta > 0", lambda p4, jet: not jet["is_tight"] or (p4.pt > 40 and p4.eta > 0)),
        (" 20 < pt <= 4e1\n", lambda p4, jet: 20 < p4.pt <= 40),
        ("flavour in (4, 5) and flavour not in [4]", lambda p4, jet: jet["flavour"] == 5),
        ("Jet.BTag % 4 >= 2", lambda p4, jet: jet["Jet.BTag"] & 2 > 0),
        ("Jet.BTag", lambda p4, jet: jet["Jet.BTag"] != 0),
        ("n_constituents >= 3", lambda p4, jet: jet["size"] >= 3),
        ("event % 2 == 1", lambda p4, jet: jet["event"] % 2 == 1),
        ("score < 0.5", lambda p4, jet: jet["score"] is not None and jet["score"] < 0.5),
        ("isnan(score)", lambda p4, jet: jet["score"] is None),
        ("log(energy / pt) ** 2 > 1", lambda p4, jet: math.log(p4.energy / p4.pt) > 1),
    ],
)
def test_select_jets_matches_plain_loop(cut_jets, expression, predicate):
    expected = [predicate(vector.obj(**jet["reco"][0]), jet) for jet in cut_jets.tolist()]
    assert 0 < sum(expected) < JET_COUNT
    assert select_jets(cut_jets, expression).tolist() == expected
    assert select_jets(cut_jets[:0], expression).shape == (0,)


def test_jet_without_constituents_has_zero_momentum(cut_jets):
    jets = ak.with_field(cut_jets[:3], cut_jets["reco"][:3, :0], "reco")
    assert select_jets(jets, "pt == 0 and n_constituents == 0").tolist() == [True] * 3


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("pT > 30", r"no numeric variable 'pT' \(did you mean pt\?\).*Jet.BTag"),
        ("file == 1", "no numeric variable 'file'"),
        ("reco.px > 1", "no numeric variable 'reco.px'"),
        ("flavour = 5", "cannot be parsed"),
        ("|eta| < 2", "cannot be parsed"),
        ("", "cannot be parsed"),
        ("pt", "expected a comparison in place of 'pt'"),
        ("pt + 1", "expected a comparison"),
        ("(Jet.BTag & 2) > 0", "not bitwise"),
        ("pt ^ 2 > 900", r"operations .* \*\*"),
        ("print(pt) > 0", r"'print\(pt\)' is not"),
        ("flavour == 'b'", "not a finite number"),
        ("flavour is 5", "compare with"),
        ("1 < 2", "no variable"),
        ("pt > 9 ** 9 ** 9", "cannot be computed"),
        ("hypot(pt) > 1", "cannot be computed"),
        (30, "cut must be a string"),
    ],
)
def test_invalid_cut_error_names_cause(cut_jets, expression, message):
    with pytest.raises(JettokError, match=message):
        select_jets(cut_jets, expression)


def test_parse_cut_variables_lists_each_name_once():
    assert parse_cut_variables("pt > 1 && abs(Jet.Eta) < pt") == ["pt", "Jet.Eta"]
