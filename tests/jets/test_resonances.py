"""Top, W, Z and Higgs nodes in truth trees, against Pythia's own record."""

import numpy as np
import pytest
from checker import check_tree

import jettok
from jettok.jagged import Jagged
from jettok.jets.decay_chains import find_decay_chains
from jettok.jets.resonances import associate_resonances
from jettok.jets.truth import build_truth_trees
from jettok.physics.kinematics import P4, compute_mass
from jettok.physics.resonances import is_resonance
from jettok.simulation.processes import BEAMS, PROCESSES
from jettok.simulation.pythia import add_seed_settings, create_pythia
from jettok.trees.resonances import find_invalid_resonances, get_primary_mask, remove_resonances

COLUMN_NAMES = ("pid", "status", "mother", *P4, "x", "y", "z")
HIGGS_TO_WW = ("25:onMode = off", "25:onIfMatch = 24 -24")


def generate_records(event_count, process, *settings):
    """The records, and by each resonance's flat index the flat indices of its descendants according to Pythia."""
    pythia = create_pythia(
        add_seed_settings([*BEAMS, *PROCESSES[process].settings, *settings], np.random.default_rng(1))
    )
    assert pythia.init()
    rows = []
    counts = []
    descendants = {}
    while len(counts) < event_count:
        if not pythia.next():
            continue
        offset = len(rows)
        for index in range(pythia.event.size()):
            entry = pythia.event[index]
            momentum = (entry.px(), entry.py(), entry.pz(), entry.e())
            vertex = (entry.xProd(), entry.yProd(), entry.zProd())
            rows.append((entry.id(), entry.statusHepMC(), entry.mother1() or -1, *momentum, *vertex))
            if entry.idAbs() in (6, 23, 24, 25) and entry.iBotCopyId() == index:
                descendants[offset + index] = {offset + descendant for descendant in entry.daughterListRecursive()}
        counts.append(len(rows) - offset)
    columns = dict(zip(COLUMN_NAMES, map(np.array, zip(*rows, strict=True)), strict=True))
    return Jagged.from_counts(np.array(counts), columns), descendants


@pytest.fixture(scope="module")
def top_records(full):
    return generate_records(100 if full else 12, "top")


def group_primaries(particles):
    """The set of primaries by resonance, including those of a nested resonance, and the set of all primaries."""
    chains = find_decay_chains(particles)
    primaries = chains.particle[chains.is_node & (chains.parent < 0)]
    inner, outer = associate_resonances(particles, primaries)
    resonances = {*inner.tolist(), *outer.tolist()} - {-1}
    groups = {index: set(primaries[(inner == index) | (outer == index)].tolist()) for index in resonances}
    return groups, set(primaries.tolist())


def assert_singlets_match_pythia(particles, descendants):
    groups, primaries = group_primaries(particles)
    assert groups.keys() == descendants.keys()
    for index in descendants:
        if abs(particles["pid"][index]) != 6:
            assert groups[index] == descendants[index] & primaries


def test_w_bosons_have_their_descendants(top_records):
    assert_singlets_match_pythia(*top_records)


@pytest.mark.full
@pytest.mark.parametrize("arguments", [("hbb",), ("hbb", *HIGGS_TO_WW), ("z",), ("ztautau",), ("ttbar",)])
def test_colour_singlets_have_their_descendants(arguments):
    assert_singlets_match_pythia(*generate_records(20, *arguments))


def test_the_primaries_of_a_top_have_its_mass(top_records):
    particles, _ = top_records
    groups, _ = group_primaries(particles)
    tops = [index for index in groups if abs(particles["pid"][index]) == 6]
    sums = np.array([particles.stack(P4, list(groups[index])).sum(axis=0) for index in tops])
    mass_ratios = compute_mass(sums) / compute_mass(particles.stack(P4, tops))
    assert len(tops) == 2 * len(particles)
    assert np.quantile(np.abs(mass_ratios - 1), 0.68) < 0.05


def build_trees_about_tops(particles, descendants, radius, resonances):
    tops = np.array([index for index in descendants if abs(particles["pid"][index]) == 6])
    return build_truth_trees(particles, particles.row[tops], particles.stack(P4, tops), radius, resonances)


@pytest.mark.parametrize(
    ("radius", "min_nodes_per_jet", "max_nodes_per_jet"),
    [(0.02, 0, 0), (0.4, 0.1, 1.2), (1.0, 1.3, 2), (10, 3.9, 4)],  # the widest cone holds both tops and both W bosons
)
def test_resonances_only_group_the_primaries(top_records, radius, min_nodes_per_jet, max_nodes_per_jet):
    plain_trees, trees = (build_trees_about_tops(*top_records, radius, resonances) for resonances in (False, True))
    assert not find_invalid_resonances(trees).any()
    assert np.array_equal(trees.count(get_primary_mask(trees)), plain_trees.count(plain_trees["parent"] == 0))
    for name, column in remove_resonances(trees).columns.items():
        np.testing.assert_array_equal(column, plain_trees[name], name)
    for tree in trees.replace(constituent=np.full(trees.size, -1)).to_awkward().tolist():
        check_tree(tree, masses=False)

    nodes = np.flatnonzero(is_resonance(trees["pid"]))
    generated_masses = compute_mass(top_records[0].stack(P4, trees["particle"][nodes]))
    assert (compute_mass(trees.stack(P4, nodes)) > 0.66 * generated_masses).all()
    assert min_nodes_per_jet <= len(nodes) / len(trees) <= max_nodes_per_jet


def test_simulate_adds_resonances_on_request(run):
    run("simulate", "--out", "boosted", "--jets", 8, "--process", "hbb", "--resonances", "--seed", 1, "--workers", 1)
    jets = list(jettok.load_jets("boosted"))
    has_higgs = [any(node["pid"] == 25 for node in jet["truth"]) for jet in jets]
    assert sum(has_higgs) >= 5
    assert all(jet["label"] == 25 for jet, is_higgs_jet in zip(jets, has_higgs, strict=True) if is_higgs_jet)
