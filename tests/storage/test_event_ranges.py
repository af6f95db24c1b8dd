"""Recognising the jets that a model was trained on, and the quantiles of their kinematics."""

import json
from dataclasses import replace
from pathlib import Path

import awkward as ak
import numpy as np
import pytest
from conftest import read_shards

import jettok
from jettok.cut_flow import CutFlow
from jettok.jets.definition import JetDefinition
from jettok.simulation.processes import Simulation
from jettok.storage.coverage import Histograms
from jettok.storage.directory import open_shards
from jettok.storage.provenance import find_training_jets
from jettok.storage.shard_builder import simulate_shards
from jettok.storage.shards import write_shard
from jettok.training.provenance import summarize_shards

STORED_SHARD = Path(__file__).parents[1] / "stored/0.1.0/jets.parquet"


def make_jets(seed, count=50):
    constituents = np.random.default_rng(seed).normal([9, 0, 0], [1, 0.1, 0.1], (count, 4, 3))
    return jettok.jets_from_arrays(constituents, columns="pt,eta,phi")


def make_record(paths):
    return {"event_ranges": summarize_shards(open_shards(paths))[1]}


def store_jets(jets, path):
    write_shard(path, [(jets, CutFlow())], {"jets": {}})
    return path


def test_exactly_the_training_shards_are_found(shards):
    all_shards = open_shards(shards)
    record = make_record([shard.path for shard in all_shards[:2]])
    expected = np.repeat([True, True, False, False, False], [shard.num_jets for shard in all_shards])
    jets = read_shards(shards)
    assert find_training_jets(record, jets).tolist() == expected.tolist()
    assert find_training_jets(record, (jets[start : start + 70] for start in range(0, 600, 70))).tolist() == list(
        expected
    )
    order = np.random.default_rng(0).permutation(len(jets))
    assert find_training_jets(record, jets[order]).tolist() == expected[order].tolist()
    assert len(json.dumps(record)) < 500
    assert not find_training_jets(None, jets).any()
    assert not find_training_jets({"most_pt": 100}, jets).any()


def test_a_smaller_sample_is_found_only_if_it_has_the_same_seed(shards, tmp_path):
    record = make_record(shards)
    simulation = Simulation(12, ("qq",), seed=11, detector="none")
    definition = JetDefinition(radius=0.5, algorithm="kt")
    simulate_shards(tmp_path / "same", simulation, definition)
    simulate_shards(tmp_path / "other", replace(simulation, seed=5), definition)
    assert find_training_jets(record, read_shards(tmp_path / "same")).all()
    assert not find_training_jets(record, read_shards(tmp_path / "other")).any()


def test_a_file_is_recognised_by_content_and_not_by_name(tmp_path):
    jets = make_jets(0)
    record = make_record(store_jets(jets[10:30], tmp_path / "train.parquet"))
    expected = [False] * 10 + [True] * 20 + [False] * 20
    assert find_training_jets(record, ak.with_field(jets, ["renamed"] * 50, "file")).tolist() == expected
    assert (
        find_training_jets(record, [make_jets(1), jets, make_jets(2)]).tolist()
        == [False] * 50 + expected + [False] * 50
    )


def test_a_file_is_recognised_inside_a_concatenated_one(tmp_path):
    record = make_record(store_jets(make_jets(0), tmp_path / "train.parquet"))
    merged = ak.with_field(ak.concatenate([make_jets(1), make_jets(0), make_jets(2)]), np.arange(150), "entry")
    assert find_training_jets(record, merged).tolist() == [False] * 50 + [True] * 50 + [False] * 50


def test_a_format_1_shard_is_summarized_from_its_jets(tmp_path):
    jets = read_shards(STORED_SHARD)
    assert summarize_shards(open_shards(STORED_SHARD)) == summarize_shards(
        open_shards(store_jets(jets, tmp_path / "a"))
    )
    assert find_training_jets(make_record(STORED_SHARD), jets).all()


def test_ranges_are_quantiles_that_do_not_depend_on_the_sharding():
    rng = np.random.default_rng(0)
    pt = 20 * (1 + rng.pareto(3, 100_000))
    eta = rng.normal(0, 0.5, len(pt))
    sizes = rng.geometric(0.1, len(pt))
    parts = [Histograms.from_values(pt[part], eta[part], sizes[part]) for part in np.array_split(np.argsort(pt), 7)]
    ranges = sum(parts, Histograms()).get_ranges()
    assert ranges == Histograms.from_values(pt, eta, sizes).get_ranges()
    assert ranges["least_pt"] in (19, 20)
    assert ranges["most_pt"] == pytest.approx(np.quantile(pt, 0.999), rel=0.02)
    assert ranges["most_eta"] == pytest.approx(np.quantile(np.abs(eta), 0.999) + 0.05, abs=0.05)
    assert ranges["most_constituents"] == pytest.approx(np.quantile(sizes, 0.999), abs=1)


def test_an_outlier_does_not_widen_a_checkpoints_ranges(tmp_path):
    outlier = jettok.jets_from_arrays(
        np.random.default_rng(0).normal([50, 4, 0], 0.1, (1, 20, 3)), columns="pt,eta,phi"
    )
    paths = [store_jets(make_jets(0, 1500), tmp_path / "a"), store_jets(outlier, tmp_path / "b")]
    coverage = summarize_shards(open_shards(paths)).coverage
    assert 25 < coverage.least_pt < 36 < coverage.most_pt < 46
    assert coverage.most_eta < 0.4
    assert coverage.most_constituents == 4
