"""The constraints on a decay tree in plain Python. It shares no code or table with jettok: its data are Pythia's."""

import math
from functools import cache
from itertools import product as cartesian_product
from typing import NamedTuple

import pythia8mc

PYTHIA = pythia8mc.Pythia("", False)
ALWAYS_LEAVES = {11, 12, 13, 14, 16, 22, 130, 211, 321, 2112, 2212}
NEUTRINOS = {12, 14, 16}
MIXING_MESONS = {421, 511, 531}
K_ZERO = 311
KAON_MASS_STATES = {130, 310}
# For each resonance, the resonances that it may hold and their maximum number.
NESTED_RESONANCES = {6: ({24}, 1), -6: ({-24}, 1), 25: ({23, 24, -24}, 2), **dict.fromkeys((23, 24, -24), (set(), 0))}
MIN_WEAK_CTAU = 1e-3  # mm
MIN_LEAF_CTAU = 10  # mm


class SpeciesData(NamedTuple):
    quantum_numbers: tuple  # charge, baryon number, and the three lepton numbers
    min_mass: float
    max_mass: float
    ctau: float


@cache
def get_species_data(pid):
    data = PYTHIA.particleData
    assert data.isParticle(pid), f"{pid} is not a particle"
    sign = math.copysign(1, pid)
    lepton_numbers = (sign * (abs(pid) in (lepton, lepton + 1)) for lepton in (11, 13, 15))
    quantum_numbers = (data.charge(pid), sign * data.isBaryon(pid), *lepton_numbers)
    min_mass = data.mMin(pid)
    max_mass = data.mMax(pid)
    if max_mass <= min_mass:
        min_mass = data.m0(pid) - 50 * data.mWidth(pid)
        max_mass = data.m0(pid) + 50 * data.mWidth(pid)
    return SpeciesData(quantum_numbers, min_mass, max_mass, data.tau0(pid))


@cache
def get_valence_quarks(pid):
    """Signed PDG ids. A meson's two digits are its quark and antiquark, in the order that gives Pythia's charge."""
    if not PYTHIA.particleData.isHadron(pid) or pid in KAON_MASS_STATES:
        return ()
    digits = [int(digit) for digit in f"{abs(pid):04}"[-4:-1]]
    sign = 1 if pid > 0 else -1
    if digits[0]:
        return tuple(sign * digit for digit in digits)
    heavy_sign = sign if digits[1] in (2, 4) else -sign
    quarks = (heavy_sign * digits[1], -heavy_sign * digits[2])
    assert sum(map(PYTHIA.particleData.chargeType, quarks)) == PYTHIA.particleData.chargeType(pid)
    return quarks


def count_flavours(pids):
    """The net numbers of s, c and b quarks."""
    quarks = [quark for pid in pids for quark in get_valence_quarks(pid)]
    return [quarks.count(quark) - quarks.count(-quark) for quark in (3, 4, 5)]


def conserves_flavours(parent, products, ambiguous_pids):
    """Whether it does if each of `ambiguous_pids` may stand for a K0 or an anti-K0."""
    choices = [(K_ZERO, -K_ZERO) if abs(pid) in ambiguous_pids else (pid,) for pid in products]
    return any(count_flavours(pids) == count_flavours([parent]) for pids in cartesian_product(*choices))


def get_decay_channels(pid):
    """The products of each channel in Pythia's table for a positive `pid`."""
    entry = PYTHIA.particleData.particleDataEntryPtr(pid)
    channels = map(entry.channel, range(entry.sizeChannels()))
    return [[channel.product(index) for index in range(channel.multiplicity())] for channel in channels]


@cache
def has_wrong_k0_sign(pid):
    """Whether Pythia's own table gives this species a K0 in place of an anti-K0."""
    channels = [products for products in get_decay_channels(pid) if K_ZERO in map(abs, products)]
    return not all(conserves_flavours(pid, products, KAON_MASS_STATES) for products in channels)


def get_p4(node):
    return [node[name] for name in ("px", "py", "pz", "energy")]


def compute_node_mass(node):
    px, py, pz, energy = get_p4(node)
    return math.sqrt(max(energy**2 - px**2 - py**2 - pz**2, 0))


def get_children(tree):
    children = [[] for _ in tree]
    for index, node in enumerate(tree[1:], 1):
        assert 0 <= node["parent"] < index
        children[node["parent"]].append(node)
    return children


def check_decay(parent, products):
    """Assert that the species `parent` can decay to the species `products`, all given as PDG ids."""
    decay = f"{parent} -> {products}"
    parent_data = get_species_data(parent)
    product_data = [get_species_data(pid) for pid in products]
    assert abs(parent) not in ALWAYS_LEAVES, decay
    totals = tuple(map(sum, zip(*(data.quantum_numbers for data in product_data), strict=True)))
    assert totals == parent_data.quantum_numbers, decay
    assert sum(data.min_mass for data in product_data) <= parent_data.max_mass + 1e-9, decay
    if abs(parent) == K_ZERO:
        assert products in ([130], [310]), decay
    elif len(products) == 1:
        assert abs(parent) in MIXING_MESONS and products == [-parent], decay
    elif parent_data.ctau < MIN_WEAK_CTAU:
        ambiguous_pids = KAON_MASS_STATES | ({K_ZERO} if has_wrong_k0_sign(abs(parent)) else set())
        assert conserves_flavours(parent, products, ambiguous_pids), decay
        assert not NEUTRINOS & set(map(abs, products)), decay
        assert (parent, products) != (111, [22, 22, 22]), decay


def check_resonance(node, parent, products):
    allowed_pids, max_count = NESTED_RESONANCES[node["pid"]]
    nested_pids = [product["pid"] for product in products if product["pid"] in NESTED_RESONANCES]
    assert products and node["constituent"] == -1
    assert parent["parent"] == -1 or parent["pid"] in NESTED_RESONANCES
    assert set(nested_pids) <= allowed_pids and len(nested_pids) <= max_count


def check_links(tree, reco):
    linked_tracks = []
    for node in tree:
        if node["constituent"] >= 0:
            assert all(reco_node["parent"] != node["constituent"] for reco_node in reco)
            assert abs(node["pid"]) not in NEUTRINOS
            if abs(reco[node["constituent"]]["charge"]) > 0:
                assert reco[node["constituent"]]["charge"] == node["charge"]
                linked_tracks.append(node["constituent"])
    assert len(linked_tracks) == len(set(linked_tracks))


def check_tree(tree, reco=None, masses=True):
    """Assert that a truth tree, as a list of dicts, is possible. With `masses`, each must be in its species' range."""
    assert tree[0]["parent"] == -1
    assert tree[0]["pid"] in (0, 1, 4, 5, 15, 21)
    for index, (node, products) in enumerate(zip(tree, get_children(tree), strict=True)):
        assert all(map(math.isfinite, get_p4(node)))
        if products or index == 0:
            assert node["charge"] == sum(product["charge"] for product in products)
            for axis, component in enumerate(get_p4(node)):
                total = sum(get_p4(product)[axis] for product in products)
                assert abs(component - total) <= 1e-6 * node["energy"] + 1e-9
        if index == 0:
            continue
        if node["pid"] in NESTED_RESONANCES:
            check_resonance(node, tree[node["parent"]], products)
            continue
        data = get_species_data(node["pid"])
        charge, *_ = data.quantum_numbers
        assert node["charge"] == charge
        if masses:
            mass = compute_node_mass(node)
            tolerance = 1e-6 + 1e-13 * node["energy"] ** 2  # on the squared mass, from float64 rounding
            assert data.min_mass**2 - tolerance <= mass**2 <= data.max_mass**2 + tolerance, (node["pid"], mass)
        if products:
            check_decay(node["pid"], [product["pid"] for product in products])
            assert node["constituent"] == -1
        else:
            assert abs(node["pid"]) in ALWAYS_LEAVES or data.ctau > MIN_LEAF_CTAU
    if reco is not None:
        check_links(tree, reco)
