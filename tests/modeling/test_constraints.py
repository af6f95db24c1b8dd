"""The constraints on truth sequences, without a model."""

from collections import Counter
from functools import cache

import numpy as np
import pytest
from checker import PYTHIA, check_decay, check_tree, get_children, get_decay_channels, get_species_data
from measure_tokens import find_first_forbidden

import jettok
from jettok.jagged import Jagged
from jettok.modeling.constraints.conservation import MAX_DEPTH
from jettok.modeling.constraints.state import ConstraintState
from jettok.physics.species import load_builtin_species
from jettok.tokenization.codec import encode_jets
from jettok.tokenization.inputs import to_id_sequences
from jettok.tokenization.species_field import SpeciesField
from jettok.tokenization.syntax import EOS

MOMENTUM = "z=0.356 eta=0.005 phi=0.005"
SOFT_MOMENTUM = "z=0.036 eta=0.005 phi=0.005"
SOURCE = f"jet_pt=44.1 jet_eta=0.0203 jet_phi=0.0245 ( [h+] @0 {MOMENTUM} d0=? dz=? [gamma] @1 {MOMENTUM} ) </s>"
PI0 = "pi0( gamma * gamma * )"
D0 = "D0( flight=? K- * pi+ * )"
B0 = "B0( flight=? pi+ * pi- * )"
ANTI_B0 = "Bbar0( flight=? pi+ * pi- * )"


def encode_text(tokenizer, text):
    sequences, _ = to_id_sequences(tokenizer(text)["input_ids"], len(tokenizer))
    return sequences


def split_target(particles):
    """The tokens of a target's start, where `*` stands for a leaf's momentum."""
    return f"tau:( truth_pt=0.907 {particles.replace(' *', ' ' + MOMENTUM)}".split()


def find_forbidden_position(tokenizer, tokens):
    targets = encode_text(tokenizer, " ".join(tokens))
    return find_first_forbidden(tokenizer.token_scheme, encode_text(tokenizer, SOURCE), targets).item()


def test_simulated_trees_satisfy_the_constraints(tokenizer, many_jets):
    sources, targets = (encode_jets(tokenizer.token_scheme, many_jets, side) for side in ("reco", "truth"))
    assert np.mean(find_first_forbidden(tokenizer.token_scheme, sources, targets) < 0) >= 0.999


@pytest.mark.parametrize(
    "particles",
    [
        "tau+( flight=? @0 pi+ * nu_taubar z=0.021 eta=0.005 phi=0.005 ) @1 gamma * @1 gamma * ) </s>",
        "phi( K_L0 * K_S0 * )",
        "phi( K+ * K- * )",
        f"K*0( K_S0 * {PI0} )",
        "K*+( K0( K_L0 * ) pi+ * )",
        "a_0(980)+( K+ * K0( K_S0 * ) )",  # as in Pythia's table
        f"Lambda0( p+ * pi- {SOFT_MOMENTUM} )",  # weak
        f"Sigma0( Lambda0 * gamma {SOFT_MOMENTUM} )",
        f"D*0( {D0} gamma z=0.021 eta=0.005 phi=0.005 )",
        "pi0( gamma * e+ * e- * )",
        f"B0( flight=? {ANTI_B0} )",
        f"B*0( gamma z=0.00204 eta=0.005 phi=0.005 B0( flight=? {ANTI_B0} ) )",
    ],
)
def test_possible_decays_are_allowed(compact, particles):
    assert find_forbidden_position(compact, split_target(particles)) == -1


@pytest.mark.parametrize(
    ("reason", "particles"),
    [
        ("charge", "rho0( pi+ * gamma * )"),
        ("no mass for the baryon", "Lambda0( pi+ * pi-"),
        ("lepton numbers", "tau+( flight=? pi+ * nu_mu * )"),
        ("mass", "pi0( pi+"),
        ("one product", "pi0( gamma * )"),
        ("second product of K0", "K0( K_L0 * gamma"),
        ("stable species", "pi+("),
        ("unstable species", "pi0"),
        ("no such constituent", "@2"),
        ("track linked twice", "@0 pi+ * @0"),
        ("charge of the track", "@0 pi-"),
        ("linked neutrino", "@1 nu_e"),
        ("invariant mass", "pi0( gamma * gamma z=0.356 eta=0.05"),
        ("invariant mass", "pi0( gamma * gamma z=0.356 eta=0.005 phi=0.05"),
        ("invariant mass", f"D*+( {D0} pi+ z=110"),
        ("strangeness", f"Delta0( Lambda0 * {PI0} )"),
        ("strangeness", "K*0( pi+ * pi- * )"),
        ("strangeness of one K_S", f"f_2( K_S0 * {PI0} )"),
        ("strangeness of two neutral kaons", "K*_2(1430)0( K_S0 * K_L0 * )"),
        ("sign of strangeness", "K*0( Kbar0("),
        ("no mass for the second kaon", "omega( K+"),
        ("charm", "D*0( K-"),
        ("sign of charm", "D*0( Dbar0("),
        ("charm", f"psi(3770)( {D0} gamma z=0.021 eta=0.005 phi=0.005 )"),
        ("beauty", "B*0( D0("),
        ("sign of beauty", "B*0( Bbar0("),
        ("neutrino in a strong decay", "rho+( nu_e"),
        ("three photons", "pi0( gamma * gamma * gamma"),
        ("copy", "B0( flight=? B0("),
        ("mixing twice", "B0( flight=? Bbar0( flight=? B0("),
        ("mixing with a second product", f"B0( flight=? {ANTI_B0} gamma"),
    ],
)
def test_the_first_impossible_token_is_forbidden(compact, reason, particles):
    tokens = split_target(particles)
    assert find_forbidden_position(compact, tokens) == len(tokens) - 1, reason


@cache
def get_listed_channels(pid):
    """Pythia's channels of `pid` that consist of listed species and are open at its maximum mass."""
    species = load_builtin_species()
    channels = [products for products in get_decay_channels(abs(pid)) if (species.index(np.array(products)) >= 0).all()]
    if pid < 0:
        channels = [[PYTHIA.particleData.antiId(product) for product in products] for products in channels]
    max_mass = get_species_data(pid).max_mass + 1e-9
    return [products for products in channels if sum(map(compute_min_mass, products)) <= max_mass]


@cache
def get_lightest_channel(pid):
    species = load_builtin_species()
    if species.may_be_leaf[species.index(np.array([pid]))].item():
        return []
    return min(get_listed_channels(pid), key=lambda products: sum(map(compute_min_mass, products)), default=None)


@cache
def compute_min_mass(pid):
    """Infinite for a species that decays only to partons, or to species that do."""
    products = get_lightest_channel(pid)
    return np.inf if products is None else max(get_species_data(pid).min_mass, sum(map(compute_min_mass, products)))


def append_subtree(nodes, parent, pid, products):
    index = len(nodes)
    nodes.append((parent, pid, PYTHIA.particleData.charge(pid)))
    for product in products:
        append_subtree(nodes, index, product, get_lightest_channel(product))


def test_every_strong_channel_of_pythia_is_allowed():
    """In both product orders, with the verbose scheme, whose constraints ignore momenta."""
    scheme = jettok.JetTokenizer("verbose").token_scheme
    species = scheme.species
    parents = species.pid[species.may_decay & (species.ctau < 1e-3)].tolist()
    decays = [(pid, products[:: np.sign(pid)]) for pid in parents for products in get_listed_channels(pid)]
    trees = []
    for pid, products in decays:
        check_decay(pid, products)
        trees.append([(-1, 21, PYTHIA.particleData.charge(pid))])
        append_subtree(trees[-1], 0, pid, products)
    parent, pid, charge = np.concatenate(trees).T
    momentum = np.ones(len(pid))
    columns = {"parent": parent.astype(np.int32), "pid": pid.astype(np.int64), "charge": charge}
    columns |= {"px": momentum, "py": 0 * momentum, "pz": 0 * momentum, "energy": 2 * momentum}
    truth = Jagged.from_counts(np.array([len(tree) for tree in trees]), columns)
    targets = scheme.encode_target(truth, truth)
    positions = find_first_forbidden(scheme, targets, targets)
    assert len(decays) > 2000
    assert [decays[index] for index in np.flatnonzero(positions >= 0)] == []


def sample_sequences(scheme, sources, max_tokens, weights, rng):
    """Draw each token from the allowed ones, with probabilities proportional to `weights`."""
    state = ConstraintState(scheme, sources, max_tokens)
    columns = []
    for _ in range(max_tokens):
        rows, tokens = np.nonzero(state.get_allowed_tokens())
        assert len(np.unique(rows)) == len(sources), "a row allows no token"
        order = np.lexsort((rng.exponential(size=len(tokens)) / weights[tokens], rows))
        columns.append(tokens[order][np.searchsorted(rows, np.arange(len(sources)))])
        assert state.advance(columns[-1]).all()
    assert state.finished.all()
    return np.column_stack(columns)


def create_decay_weights(scheme, mass_exponent):
    """Token weights that prefer heavy unstable species, and further products to the end of a decay."""
    weights = np.ones(len(scheme.tokens))
    for field in scheme.fields:
        if isinstance(field, SpeciesField):
            is_unstable = ~scheme.species.may_be_leaf[field.entry]
            weights[field.start : field.stop] = 1 + is_unstable * field.mass**mass_exponent
    weights[scheme.tokens.index(")")] = 0.3
    return weights


@pytest.mark.parametrize("node_budget", [3, 5, 8, 40])
def test_random_sequences_terminate_as_possible_trees(tokenizer, jets, full, node_budget):
    scheme = tokenizer.token_scheme
    sample = jets[: 500 if full else 40]
    sources = encode_jets(scheme, sample, "reco")
    max_tokens = node_budget * scheme.target.form_sizes[1:].max() + 3
    weights = create_decay_weights(scheme, mass_exponent=node_budget % 3)
    ids = sample_sequences(scheme, sources, max_tokens, weights, np.random.default_rng(node_budget))
    trees = tokenizer.decode_trees(ids, sources.to_lists("id"), adjust_masses=True).tolist()
    for tree, reco in zip(trees, sample.reco.tolist(), strict=True):
        check_tree(tree, reco)
    parent_pids = Counter(
        node["pid"] for tree in trees for node, products in zip(tree, get_children(tree), strict=True) if products
    )
    assert node_budget < 8 or len(parent_pids) > 20


def test_a_decay_at_the_maximum_depth_can_terminate(compact):
    """A chain of radiative transitions that ends in a D*, whose D needs one more level."""
    scheme = compact.token_scheme
    sources = encode_text(compact, SOURCE)
    state = ConstraintState(scheme, sources, max_tokens=500)
    chain = ["D*_10(", "D*_00("] * MAX_DEPTH
    depth = -2
    for token in split_target(" ".join(chain)):
        token_id = scheme.tokens.index(token)
        if not state.get_allowed_tokens()[0, token_id]:
            break
        state.advance(np.array([token_id]))
        depth += 1
    assert depth == MAX_DEPTH - 3  # below it are the D and the leaves, and above it is the root
    while not state.finished.all():
        allowed_ids = np.flatnonzero(state.get_allowed_tokens()[0])
        close_id = scheme.tokens.index(")")
        token_id = close_id if close_id in allowed_ids else allowed_ids[0]
        state.advance(np.array([token_id]))
    assert token_id == EOS


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"tokenizer": "compact"}, r"tokenizer must be .* not 'compact' \(str\)"),
        ({"source_ids": None}, "source_ids must be integers .* not None"),
        ({"source_ids": {"input_ids": [[1]]}}, "source_ids must be integers .* not {'input_ids'"),
        ({"source_ids": []}, r"source_ids must hold at least one jet, not \[\]"),
        ({"max_length": None}, "max_length must be an integer .* not None"),
        ({"max_length": 80.5}, "max_length must be an integer .* not 80.5"),
        ({"max_length": 4}, "max_length=4 is too small"),
    ],
)
def test_processor_errors_name_the_argument_and_its_value(compact, arguments, message):
    valid_arguments = {"tokenizer": compact, "source_ids": compact([SOURCE])["input_ids"], "max_length": 80}
    with pytest.raises(jettok.JettokError, match=message):
        jettok.JetTreeLogitsProcessor(**valid_arguments | arguments)
