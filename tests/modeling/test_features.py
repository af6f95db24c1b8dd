"""The features and labels that are derived from ids, against plain loops over the trees."""

import math
from itertools import combinations

import awkward as ak
import numpy as np
import pytest
import torch
from checker import compute_node_mass, get_children
from conftest import create_random_model
from hypothesis import given
from hypothesis import strategies as st
from model_batches import make_packed_batch, make_padded_batch
from particle import Particle, pdgid

import jettok
from jettok.jagged import Jagged
from jettok.modeling.features.direct_labels import ORIGINS
from jettok.modeling.features.source import describe_sources
from jettok.modeling.features.target import describe_targets
from jettok.modeling.features.token_table import get_token_table
from jettok.trees.taus import MODES


def describe_source(tokenizer, ids):
    sources = Jagged.from_counts(np.array([len(ids)]), {"id": np.array(ids)})
    return describe_sources(get_token_table(tokenizer.token_scheme), sources)[1:]


def list_leaves(tree):
    return [index for index, children in enumerate(get_children(tree)) if not children]


def list_ancestors(tree, index):
    """Nearest first, without the root."""
    parent = tree[index]["parent"]
    return [parent, *list_ancestors(tree, parent)] if parent > 0 else []


def test_subjets_have_the_pt_mass_and_charge_of_the_decoded_tree(compact, jets):
    for ids in compact(jets[:40])["input_ids"]:
        tree = compact.decode_trees(ids).tolist()
        features, summary = describe_source(compact, ids)
        assert summary.constituent_nodes.tolist() == [1 + leaf for leaf in list_leaves(tree)]
        for node, row in zip(tree, features[1:], strict=True):
            pt = math.hypot(node["px"], node["py"])
            assert 5 * math.exp(row["log_pt"] / 0.6) == pytest.approx(pt, abs=0.002, rel=1e-5)
            # The features take eta for the rapidity.
            assert math.expm1(row["mass"]) == pytest.approx(compute_node_mass(node), rel=0.2, abs=0.03)
            assert math.sinh(row["charge"]) == pytest.approx(node["charge"], abs=1e-5)


def test_steps_track_the_open_decays_charge_and_the_unused_constituents(compact, jets):
    encoded = compact(jets[:60], text_target=jets[:60])
    remaining_charges = []
    for ids, labels in zip(encoded["input_ids"], encoded["labels"], strict=True):
        _, summary = describe_source(compact, ids)
        pts = summary.constituents["record"]["pt"]
        nodes = iter(compact.decode_trees(labels, ids).tolist())
        decoder_ids = np.array([compact.bos_token_id, *labels[:-1]])
        zero = np.zeros(1, np.int64)
        table = get_token_table(compact.token_scheme)
        description = describe_targets(table, decoder_ids, zero, zero + len(labels), zero, summary, decoder_ids >= 0)
        open_decays = [{"token": "<s>", "charge": 0}]
        used = set()
        for position, token in enumerate(compact.convert_ids_to_tokens(decoder_ids.tolist())):
            if token.endswith("(") or token.startswith("phi"):
                charge = next(nodes)["charge"]
                open_decays[-1]["charge"] -= charge
                open_decays += [{"token": token, "charge": charge}] * token.endswith("(")
            elif token == ")":
                open_decays.pop()
            elif token.startswith("@"):
                used.add(int(token[1:]))
            if (step := description.split_index[position]) >= len(description.step_row):
                continue
            assert compact.convert_ids_to_tokens(int(description.parent_ids[step])) == open_decays[-1]["token"]
            pairs = description.pairs[description.pair_starts[position] :][: len(pts)]
            assert set(np.flatnonzero(pairs["is_used"])) == used
            hardest_pt = max((pt for index, pt in enumerate(pts) if index not in used), default=0)
            assert np.append(0, pts)[description.hardest_unused_constituent[step]] == hardest_pt
            if len(open_decays) > 2:
                remaining_charges.append(open_decays[-1]["charge"])
                feature = description.step_features[step]["remaining_quantum_numbers"][0]
                assert math.sinh(feature / 2) == pytest.approx(remaining_charges[-1], abs=1e-5)
    assert np.count_nonzero(remaining_charges) > 100


def classify_origin(tree, vertices):
    has_bottom = any(pdgid.has_bottom(tree[index]["pid"]) for index in vertices)
    has_charm = any(pdgid.has_charm(pid := tree[index]["pid"]) and not pdgid.has_bottom(pid) for index in vertices)
    has_tau = any(abs(tree[index]["pid"]) == 15 for index in vertices)
    return ("b_to_c" if has_charm else "b") if has_bottom else "c" if has_charm else "tau" if has_tau else "primary"


def is_vertex(node):
    return abs(node["pid"]) != 311 and node["pid"] and (Particle.from_pdgid(node["pid"]).ctau or 0) > 1e-3


def test_direct_labels_match_the_truth_trees(compact, jets):
    sample = jets[:80]
    batch = make_packed_batch(compact, sample)
    labels = batch["features"]["direct_labels"]
    assert [MODES[mode] if mode >= 0 else "" for mode in labels["tau_modes"]] == jettok.tau_mode(sample.truth).tolist()

    leaves = sample.truth[[list_leaves(tree) for tree in sample.truth.tolist()]]
    visible = leaves[(leaves.parent >= 0) & (abs(leaves.pid) != 12) & (abs(leaves.pid) != 14) & (abs(leaves.pid) != 16)]
    visible_pt = np.hypot(ak.sum(visible.px, axis=1), ak.sum(visible.py, axis=1))
    pt_ratio = visible_pt / np.hypot(sample.reco.px[:, 0], sample.reco.py[:, 0])
    assert compact.token_scheme.root_pt.decode(labels["visible_pt_bins"]) == pytest.approx(
        pt_ratio.tolist(), rel=0.08, abs=0.03
    )

    origins = []
    shares_vertex = {}
    for jet in sample.tolist():
        truth = jet["truth"]
        track_vertices = {}
        for constituent in list_leaves(jet["reco"]):
            linked = [index for index, node in enumerate(truth) if node["constituent"] == constituent]
            if not linked:
                origins.append("unmatched")
                continue
            leaf = max(linked, key=lambda index: truth[index]["energy"])
            vertices = [index for index in list_ancestors(truth, leaf) if is_vertex(truth[index])]
            if jet["reco"][constituent]["charge"]:
                track_vertices[len(origins)] = vertices[:1]
            origins.append(classify_origin(truth, vertices))
        for first, second in combinations(track_vertices, 2):
            shares_vertex[second, first] = track_vertices[first] == track_vertices[second]
    assert set(origins) == set(ORIGINS)
    assert [ORIGINS[index] for index in labels["origins"]] == origins
    pairs = map(tuple, labels["track_pairs"].T.tolist())
    assert dict(zip(pairs, labels["shares_vertex"].tolist(), strict=True)) == shares_vertex


@given(st.data())
def test_any_ids_after_a_header_give_finite_logits(compact, data):
    ids = st.lists(st.integers(3, len(compact) - 1), min_size=1, max_size=60)
    header = [data.draw(st.integers(field.start, field.stop - 1)) for field in compact.token_scheme.header]
    sources = torch.tensor([header + data.draw(ids)])
    targets = torch.tensor([data.draw(ids)])
    assert create_random_model(compact)(sources, decoder_input_ids=targets).logits.isfinite().all()


def test_decay_chain_probabilities_do_not_depend_on_the_leaves_momenta(compact, jets):
    model = create_random_model(compact)
    scheme = compact.token_scheme
    batch = make_padded_batch(compact, jets[:8])
    labels = batch.pop("labels")
    is_bin = (labels >= scheme.z.start) & (labels < scheme.phi.stop)
    original = model(**batch, labels=labels).logits
    shifted = model(**batch, labels=labels - 3 * is_bin).logits
    assert torch.equal(original[~is_bin][:, : scheme.z.start], shifted[~is_bin][:, : scheme.z.start])
    assert not torch.allclose(original[is_bin], shifted[is_bin], atol=0.01)
