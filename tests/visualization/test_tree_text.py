import awkward as ak
import pytest
from example_row import make_example_row

import jettok
from jettok.visualization.text import describe_jet

ROW = make_example_row()


def test_predicted_tree_is_formatted_with_flights_and_confidences():
    assert jettok.format_tree(ak.Array(ROW["tree"])).splitlines() == [
        "b jet  35.0",
        "└─ B0  35.0  3.2 mm  75%",
        "   └─ Bbar0  35.0  75%",
        "      ├─ D+  20.0  #1",
        "      ├─ mu-  10.0  #2",
        "      └─ nu_mubar  5.0",
    ]


def test_reco_tree_is_formatted_with_classes_and_significances():
    assert jettok.format_tree(ROW["reco"]).splitlines() == [
        "jet  30.0",
        "├─ #1 charged hadron +1  20.0  d0 -5.0 sigma",
        "└─ #2 muon -1  10.0",
    ]


def test_description_lists_all_six_flavour_probabilities():
    assert describe_jet(ROW) == [
        "bb.root, event 7, jet 1.",
        "Flavour: b 0.60, c 0.10, tau 0.00, g 0.03, uds 0.02, unknown 0.25. Truth pT: 36.0 +- 4.0 GeV.",
    ]


def test_description_lists_tau_modes_and_status():
    row = ROW | {"p_tau": 0.9, "tau_modes": {"e": 0.25, "mu": 0.0, "h": 0.75}, "status": "pT outside training"}
    assert describe_jet(row)[2:] == ["Tau mode: h 0.75, e 0.25.", "Status: pT outside training."]


@pytest.mark.parametrize(
    ("tree", "message"),
    [
        (None, "not NoneType None"),
        (3, "not int 3"),
        ("b jet", "not str 'b jet'"),
        ([{"parent": -1}], r"not list \[\{'parent': -1\}\]"),
        (ak.Array([ROW["reco"]]), "not an awkward array of type '1 \\* var"),
        (ak.Record(ROW), "not an awkward record"),
        (ROW["truth"][1:], r"not one complete tree.*\[0, 1, 2, 2, 2\]"),
        (ROW["reco"] * 2, "not one complete tree"),
    ],
)
def test_wrong_argument_is_named_with_its_value(tree, message):
    with pytest.raises(jettok.JettokError, match=f"^tree .*{message}"):
        jettok.format_tree(tree)
