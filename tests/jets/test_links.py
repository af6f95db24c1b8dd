import awkward as ak
from writers import generate_pythia_events

from jettok.events import Events
from jettok.jagged import Jagged
from jettok.jets.builder import build_jets, recluster
from jettok.jets.definition import JetDefinition


def get_linked_px(jets):
    return jets.reco.px[jets.truth.constituent[jets.truth.constituent >= 0]].to_list()


def test_links_are_renumbered_by_reclustering(jets):
    reclustered_jets = recluster(jets, -1.0)
    assert reclustered_jets.reco.parent.to_list() != jets.reco.parent.to_list()
    assert get_linked_px(reclustered_jets) == get_linked_px(jets)


def test_links_by_angle_agree_with_links_by_reference():
    events = generate_pythia_events("bb", 40)
    columns = {name: column for name, column in events.particles.columns.items() if name != "candidate"}
    events_without_references = Events("", events.info, events.candidates, Jagged(events.particles.offsets, columns))
    expected = build_jets(events, JetDefinition())[0].truth
    actual = build_jets(events_without_references, JetDefinition())[0].truth
    is_linked = actual.constituent >= 0
    assert ak.mean((expected.constituent == actual.constituent)[is_linked & (actual.charge != 0)]) > 0.97
    assert ak.sum(is_linked) > 0.85 * ak.sum(expected.constituent >= 0)
