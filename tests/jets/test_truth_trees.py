import math

import numpy as np
import pytest
from checker import check_tree, get_children
from generator_records import build_tree_from_rows
from hypothesis import given
from hypothesis import strategies as st

from jettok.jagged import Jagged
from jettok.jets.decay_chains import find_nearest_marked_ancestors
from jettok.jets.truth import build_truth_trees, count_unbalanced_decays
from jettok.simulation.processes import BEAMS, PROCESSES
from jettok.simulation.pythia import EventGenerator, add_seed_settings

RADIUS = 0.8


def find_pythia_products(event, index):
    """The hadrons, leptons and photons of a decay, through any intermediate partons."""
    products = set()
    pending = list(event[index].daughterList())
    while pending:
        particle = event[pending.pop()]
        if particle.isHadron() or particle.isLepton() or particle.id() == 22:
            products.add(particle.index())
        else:
            pending.extend(particle.daughterList())
    return products


def get_pythia_chains(event, indices):
    """Nested tuples of (pid, *products), in descending pT."""
    return tuple(
        (event[index].id(), *get_pythia_chains(event, find_pythia_products(event, index)))
        for index in sorted(indices, key=lambda index: -event[index].pT())
    )


def get_tree_chains(tree, parent=0):
    """The same for a truth tree. Pythia's record has no entry for the second node of a mixed meson."""
    children = [index for index, node in enumerate(tree) if node["parent"] == parent]
    if children and tree[children[0]]["particle"] == tree[parent]["particle"]:
        return get_tree_chains(tree, children[0])
    return tuple((tree[child]["pid"], *get_tree_chains(tree, child)) for child in children)


def compute_delta_r(first, second):
    return math.hypot(first.eta() - second.eta(), math.remainder(first.phi() - second.phi(), 2 * math.pi))


def test_truth_trees_match_pythia_record():
    settings = add_seed_settings([*BEAMS, *PROCESSES["bb"].settings], np.random.default_rng(5))
    particles, _, _ = EventGenerator(settings).generate_batch(12)
    pythia = EventGenerator(settings).pythia
    node_count = 0
    for event_index in range(12):
        assert pythia.next()
        event = pythia.event
        physical = [index for index in range(event.size()) if event[index].statusHepMC() in (1, 2)]
        products = {product for index in physical for product in find_pythia_products(event, index)}
        axis = max((event[index] for index in physical if abs(event[index].eta()) < 3), key=lambda entry: entry.pT())
        primaries = [
            index
            for index in physical
            if index not in products and event[index].pT() > 1 and compute_delta_r(event[index], axis) < RADIUS
        ]
        axis_p4 = np.array([[axis.px(), axis.py(), axis.pz(), axis.e()]])
        tree = build_truth_trees(particles, np.array([event_index]), axis_p4, RADIUS).to_awkward()[0].to_list()
        assert get_tree_chains(tree) == get_pythia_chains(event, primaries)

        for node in tree[1:]:
            entry = event[node["particle"] - int(particles.offsets[event_index])]
            if entry.isFinal():
                assert math.isnan(node["flight"])
            elif node["pid"] == entry.id():
                assert node["flight"] == pytest.approx(entry.tau() * entry.pAbs() / entry.m(), abs=1e-6)
        node_count += len(tree)
    assert node_count > 200


def test_copies_are_merged_and_partons_inside_a_decay_are_skipped():
    tree = build_tree_from_rows(
        (2212, 2, -1, 0, 0),
        (5, 2, 0, 40, 0),
        (92, 2, 1, 40, 0),
        (511, 2, 2, 30, 0),
        (511, 2, 3, 30, 1),
        (2, 11, 4, 20, 3),
        (81, 11, 5, 30, 3),
        (311, 2, 6, 20, 3),
        (22, 1, 6, 10, 3),
        (310, 1, 7, 20, 3),
        (211, 1, 2, 0.9, 0),
    )
    assert tree.pid.to_list() == [5, 511, 311, 310, 22]
    assert tree.parent.to_list() == [-1, 0, 1, 2, 1]
    assert tree.flight[1] == 3


@pytest.mark.parametrize(
    ("rows", "expected_flavour"),
    [
        ([(21, 51, -1, 30, 0), (521, 1, 0, 6, 0), (421, 1, 0, 20, 0)], 5),
        ([(21, 51, -1, 30, 0), (521, 1, 0, 4, 0), (4122, 1, 0, 20, 0)], 4),
        ([(15, 1, -1, 11, 0), (21, 51, -1, 30, 0)], 15),
        ([(15, 1, -1, 9, 0), (21, 51, -1, 30, 0), (2, 51, -1, 20, 0)], 21),
        ([(211, 1, -1, 9, 0), (21, 51, -1, 10, 0), (-3, 51, -1, 20, 0)], 1),
        ([(13, 1, -1, 30, 0), (211, 1, -1, 9, 0), (21, 51, -1, 10, 0)], 0),
        ([(211, 1, -1, 0.5, 0)], 0),
    ],
)
def test_root_pid_is_the_flavour(rows, expected_flavour):
    assert build_tree_from_rows(*rows).pid[0] == expected_flavour


@pytest.mark.parametrize(
    ("product_pid", "product_px", "expected_count"), [(-211, 10, 0), (211, 10, 1), (-211, 10.01, 0), (-211, 10.1, 1)]
)
def test_unbalanced_decays_are_counted(product_pid, product_px, expected_count):
    tree = build_tree_from_rows((310, 2, -1, 30, 0), (211, 1, 0, 20, 1), (product_pid, 1, 0, product_px, 1))
    trees = Jagged.from_counts(np.array([len(tree)]), {name: tree[name].to_numpy() for name in tree.fields})
    assert count_unbalanced_decays(trees) == (1, expected_count)


@given(st.lists(st.tuples(st.integers(-1, 11), st.booleans()), min_size=12, max_size=12))
def test_ancestor_search_terminates_and_is_correct_on_acyclic_paths(rows):
    mother, is_marked = map(np.array, zip(*rows, strict=True))
    for start, ancestor in enumerate(find_nearest_marked_ancestors(mother, is_marked)):
        path = [mother[start]]
        while path[-1] >= 0 and len(path) < 14:
            path.append(mother[path[-1]])
        if path[-1] < 0:
            assert ancestor == next(index for index in path if index < 0 or is_marked[index])
        else:
            assert ancestor in [*path, -1]


RANDOM_ROW = st.tuples(
    st.sampled_from([511, -511, 421, 111, 22, 211, 21, 15]),
    st.sampled_from([1, 2, 2, 11]),
    st.integers(-1, 12),
    st.integers(2, 50),
    st.just(0),
)


@given(st.lists(RANDOM_ROW, min_size=1, max_size=12))
def test_any_record_gives_a_tree_without_duplicates(rows):
    tree = build_tree_from_rows(*rows).to_list()
    assert sum(map(len, get_children(tree))) == len(tree) - 1
    assert len({(node["particle"], node["pid"]) for node in tree}) == len(tree)


def test_simulated_trees_are_physically_possible(jets):
    for jet in jets.to_list():
        check_tree(jet["truth"], jet["reco"], masses=False)
