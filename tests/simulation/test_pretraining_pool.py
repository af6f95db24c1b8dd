import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from jettok.jagged import Jagged
from jettok.tokenization.codec import decode_trees
from jettok.tokenization.registry import build_scheme, define_scheme
from jettok.trees.traversal import get_leaf_mask
from scripts.pretraining.mixtures import FAMILIES
from scripts.pretraining.pool import CONSTITUENT_DTYPE, ROW_DTYPE, JetPool, append_jets, count_jets
from scripts.pretraining.simulate import SampleProducer


def append_constant_jets(directory, value):
    """Append two jets whose pT, lengths and contents all derive from `value`."""
    rows = np.zeros(2, ROW_DTYPE)
    rows["pt"] = value
    counts = np.full(2, value)
    sources = Jagged.from_counts(counts, {"id": np.full(2 * value, value)})
    targets = Jagged.from_counts(counts + 1, {"id": np.full(2 * value + 2, -value)})
    constituents = Jagged.from_counts(counts, dict.fromkeys(CONSTITUENT_DTYPE.names, sources["id"]))
    append_jets(directory, rows, sources, targets, constituents)


def assert_jets_are_intact(pool):
    indices = np.arange(len(pool))[::-1]
    values = pool.rows["pt"][indices].astype(int).tolist()
    sources, targets = pool.read_sequences(indices)
    assert sources.to_lists("id") == [[value] * value for value in values]
    assert targets.to_lists("id") == [[-value] * (value + 1) for value in values]
    assert pool.read_constituents(indices).to_lists("dz") == sources.to_lists("id")


def test_concurrent_writers_keep_jets_intact(tmp_path):
    assert len(JetPool(tmp_path)) == 0
    with ThreadPoolExecutor(6) as executor:
        list(executor.map(append_constant_jets, [tmp_path] * 60, range(1, 61)))
    assert count_jets(tmp_path) == 120
    assert_jets_are_intact(JetPool(tmp_path))


def test_partial_write_is_invisible_and_overwritten(tmp_path):
    append_constant_jets(tmp_path, 3)
    for path in tmp_path.iterdir():
        with path.open("ab") as file:
            file.write(b"partial")
    earlier_pool = JetPool(tmp_path)
    append_constant_jets(tmp_path, 5)
    assert (len(earlier_pool), count_jets(tmp_path)) == (2, 4)
    assert_jets_are_intact(earlier_pool)
    assert_jets_are_intact(JetPool(tmp_path))


def test_pool_constituents_match_the_source_tokens(tmp_path):
    scheme = build_scheme(json.dumps(define_scheme()))
    sample = next(sample for sample in FAMILIES["ee"] if sample.name == "ee-bb")
    SampleProducer(sample, 0.002, scheme, np.random.default_rng(1)).append_batch(tmp_path)
    pool = JetPool(tmp_path)
    indices = np.arange(len(pool))
    sources, targets = pool.read_sequences(indices)
    constituents = pool.read_constituents(indices)
    reco = decode_trees(scheme, sources, None)
    truth = decode_trees(scheme, targets, sources)
    assert reco.count(get_leaf_mask(reco)).tolist() == constituents.counts.tolist()
    assert np.hypot(reco["px"], reco["py"])[reco.starts] == pytest.approx(pool.rows["pt"], rel=0.03)
    assert truth["pid"][truth.starts].tolist() == pool.rows["flavour"].tolist()
    assert all(pts == sorted(pts, reverse=True) for pts in constituents.to_lists("pt"))
    assert np.sum(constituents["d0"] > 3) > 2 * np.sum(constituents["d0"] < -3)  # the lifetime sign
    assert pool.rows["is_lepton_collision"].all()


def test_jets_without_a_truth_tree_are_counted_and_left_out(tmp_path):
    scheme = build_scheme(json.dumps(define_scheme()))
    sample = next(sample for sample in FAMILIES["ee"] if sample.name == "ee-ll")
    producer = SampleProducer(sample, 0.01, scheme, np.random.default_rng(1))
    producer.append_batch(tmp_path)
    pool = JetPool(tmp_path)
    sources, targets = pool.read_sequences(np.arange(len(pool)))
    assert decode_trees(scheme, targets, sources).counts.min() > 0
    assert "no truth tree" in str(producer.cut_flow)
