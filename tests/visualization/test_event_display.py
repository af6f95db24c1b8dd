import math

import numpy as np
import pytest
from example_row import make_example_row, make_reco_node, make_truth_node

from jettok.visualization.geometry import EventDisplay
from jettok.visualization.jet_view import JetView


def compute_distance(track, point):
    x, y = track.end - track.closest_approach
    return abs((point - track.closest_approach) @ np.array([y, -x])) / math.hypot(x, y)


def set_direction(node, phi, eta=0.0):
    pt = node["px"]
    return node | {"px": pt * math.cos(phi), "py": pt * math.sin(phi), "pz": pt * math.sinh(eta)}


@pytest.mark.parametrize("jet_phi", [0.0, 2.0, 3.1])
def test_track_starts_at_the_sum_of_the_transverse_flights(jet_phi):
    b_phi, d_phi, track_phi = jet_phi + 0.1, jet_phi - 0.05, jet_phi + 0.2
    b_length, d_length = 4 / math.cosh(1.0), 2 / math.cosh(0.5)
    x = b_length * math.cos(b_phi) + d_length * math.cos(d_phi)
    y = b_length * math.sin(b_phi) + d_length * math.sin(d_phi)
    d0 = x * math.sin(track_phi) - y * math.cos(track_phi)
    reco = [
        set_direction(make_reco_node(-1, 0, 0.0, 30.0, 0.0), jet_phi),
        set_direction(make_reco_node(0, 211, 1.0, 20.0, 0.0, d0), track_phi),
    ]
    tree = [
        make_truth_node(-1, 5, 35.0),
        set_direction(make_truth_node(0, 511, 35.0, flight=4.0), b_phi, 1.0),
        set_direction(make_truth_node(1, -411, 25.0, flight=2.0), d_phi, 0.5),
        make_truth_node(2, 211, 20.0, constituent=1),
    ]
    display = EventDisplay(JetView({"reco": reco, "tree": tree}))
    b_vertex, d_vertex = display.vertices
    assert b_vertex.position == pytest.approx([b_length * math.cos(0.1), b_length * math.sin(0.1)])
    assert np.hypot(*d_vertex.position) == pytest.approx(math.hypot(x, y))
    assert display.tracks[0].start == pytest.approx(d_vertex.position)


def test_simulated_tracks_pass_through_their_true_vertices(jets):
    """The detector simulation computes d0 from helices, so it checks the display's sign and frame."""
    ratios = []
    for jet in jets[jets.flavour == 5].to_list():
        view = JetView(jet)
        display = EventDisplay(view)
        position_by_node = {vertex.index: vertex.position for vertex in display.vertices}
        for track in display.tracks:
            node = jet["reco"][track.constituent]
            leaf = view.main_leaf_by_constituent.get(track.constituent)
            if leaf and jet["truth"][leaf]["parent"] in position_by_node and abs(node["d0"]) > 5 * node["d0_err"]:
                ratios.append(compute_distance(track, position_by_node[jet["truth"][leaf]["parent"]]) / abs(node["d0"]))
    assert len(ratios) >= 5
    assert np.median(ratios) < 0.25  # 2 with the opposite sign of d0


def test_notes_count_what_is_not_visible():
    row = make_example_row()
    row["reco"].append(make_reco_node(0, 211, 1.0, 0.1, 0.0, d0=80.0))
    row["reco"].append(make_reco_node(0, 211, 1.0, 5.0, 0.0, d0=0.01))
    row["truth"] += [make_truth_node(0, 310, 2.0, flight=900.0), make_truth_node(6, 211, 2.0, constituent=3)]
    assert EventDisplay(JetView(row)).notes == [
        "Vertices outside the display: 1.",
        "Tracks outside the display: 1.",
        "Tracks without d0: 1.",
    ]
