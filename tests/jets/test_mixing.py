import numpy as np
import pytest
from generator_records import build_tree_from_rows

from jettok.jets.truth import build_truth_trees
from jettok.simulation.pythia import EventGenerator, add_seed_settings
from jettok.trees.matching import is_mixing_product, select_decays
from jettok.trees.traversal import find_first_disordered, get_flat_parents

Z_TO_BB = [
    "Beams:idA = 11",
    "Beams:idB = -11",
    "Beams:eCM = 91.2",
    "PDF:lepton = off",
    "WeakSingleBoson:ffbar2gmZ = on",
    "23:onMode = off",
    "23:onIfAny = 5",
]
MIXED_STATUSES = (92, 94)  # Pythia's, for the products of a meson that has mixed


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(
    ("meson", "products", "is_mixed"),
    [
        (511, [-413, -13, 14], False),
        (511, [413, 13, -14], True),
        (511, [211, 11, -12], True),
        (511, [-411, 211], False),
        (511, [411, -211], True),
        (511, [431, -411], False),
        (511, [-431, 411], True),
        (511, [431, -211], False),  # b -> u: the charm is that of the other flavour's favoured decay
        (511, [443, 311], False),
        (511, [443, -311], True),
        (511, [443, 310], False),
        (511, [411, -321, 310], True),
        (511, [211, -211], False),
        (531, [-431, 211], False),
        (531, [431, -211], True),
        (531, [431, -321], False),  # open to both flavours
        (531, [443, 333], False),
        (531, [-321, 211], False),
        (531, [321, -211], True),
    ],
)
def test_flavour_at_decay_is_inferred_from_the_products(meson, products, is_mixed, sign):
    product_rows = [(pid if pid in (443, 333, 310) else sign * pid, 1, 0, 10, 2) for pid in products]
    tree = build_tree_from_rows((sign * meson, 2, -1, 30, 0), *product_rows)
    expected = [sign * meson, -sign * meson] if is_mixed else [sign * meson]
    assert tree.pid[1 : -len(products)].to_list() == expected


@pytest.mark.parametrize("has_mixing_entry", [False, True], ids=["pythia", "evtgen"])
def test_mixed_meson_fits_its_parent_and_its_products(has_mixing_entry):
    rows = [(211, 1, -1, 5, 0), (513, 2, -1, 31, 0), (22, 1, 1, 1, 0), (511, 2, 1, 30, 0)]
    if has_mixing_entry:
        rows.append((-511, 2, 3, 30, 2))
    decaying_row = len(rows) - 1
    tree = build_tree_from_rows(*rows, (411, 1, decaying_row, 20, 2), (-211, 1, decaying_row, 10, 2))
    assert tree.pid.to_list() == [5, 513, 511, -511, 411, -211, 22, 211]
    assert tree.parent.to_list() == [-1, 0, 1, 2, 3, 3, 1, 0]
    assert tree.flight[2:4].to_list() == [2, 0]
    assert tree.px[2:4].to_list() == [30, 30]


def test_inferred_mixing_matches_pythia_statuses():
    event_count = 400
    settings = add_seed_settings(Z_TO_BB, np.random.default_rng(1))
    particles, _, _ = EventGenerator(settings).generate_batch(event_count)
    trees = build_truth_trees(particles, np.arange(event_count), np.tile([1.0, 0, 0, 1], (event_count, 1)), radius=10)
    assert find_first_disordered(trees.offsets, trees["parent"]) == -1

    pythia = EventGenerator(settings).pythia
    pythia_mixed = set()
    for event_start in particles.starts:
        assert pythia.next()
        event = pythia.event
        for entry in map(event.__getitem__, range(event.size())):
            if entry.idAbs() in (511, 531) and abs(event[entry.daughter1()].status()) in MIXED_STATUSES:
                pythia_mixed.add(event_start + entry.index())
    pythia_mixed &= set(trees["particle"])
    is_mixed = is_mixing_product(trees)
    inferred = set(trees["particle"][is_mixed])
    assert inferred <= pythia_mixed
    assert len(inferred) > 0.8 * len(pythia_mixed) > 50  # the other decays are open to both flavours

    # A neutral B with a positive id holds an anti-b quark, whose decay emits a neutrino and never an antineutrino.
    parent_pid = trees["pid"][get_flat_parents(trees)]
    is_neutrino = np.isin(np.abs(trees["pid"]), (12, 14, 16)) & np.isin(np.abs(parent_pid), (511, 531))
    assert is_neutrino.sum() > 50
    assert (np.sign(trees["pid"]) == np.sign(parent_pid))[is_neutrino].all()

    scored_particles = trees["particle"][select_decays(trees)["node"]]
    assert len(set(scored_particles)) == len(scored_particles)
    assert inferred & set(scored_particles)
