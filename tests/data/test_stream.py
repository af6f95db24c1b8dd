"""`PackedJets`: order, splits, augmentation, resuming and event weights."""

from collections import Counter
from itertools import islice
from pathlib import Path

import awkward as ak
import numpy as np
import pytest
import torch
from conftest import read_shards

import jettok
from jettok.data import stream

STORED_SHARD = Path(__file__).parents[1] / "stored/0.1.0/jets.parquet"


def unpack_sequences(packs, ids_key="labels", lengths_key="target_lengths"):
    """Return each jet's ids as a tuple."""
    return [
        tuple(ids.tolist())
        for pack in packs
        for ids in np.split(np.asarray(pack[ids_key]), np.cumsum(np.asarray(pack[lengths_key]))[:-1])
    ]


def create_epoch(jets, tokenizer, split="all", **options):
    return jettok.PackedJets(jets, tokenizer, split=split, repeat=False, turn=False, **options)


@pytest.mark.parametrize("worker_count", [0, 2])
def test_an_epoch_holds_every_jet_once(compact, shards, jets, monkeypatch, worker_count):
    monkeypatch.setattr(stream, "WINDOW_TOKENS", 30_000)
    monkeypatch.setattr(stream, "MIN_GROUP_SHARDS", 2)
    loader = torch.utils.data.DataLoader(
        create_epoch(jettok.load_jets(shards), compact),
        batch_size=None,
        num_workers=worker_count,
        multiprocessing_context="fork" if worker_count else None,  # so that the workers see the patches
    )
    assert Counter(unpack_sequences(loader)) == Counter(map(tuple, compact(text_target=jets)["input_ids"]))


def test_format_1_and_current_shards_stream_together(compact, shards):
    paths = [STORED_SHARD, min(shards.glob("*.parquet"))]
    expected = Counter(map(tuple, compact(text_target=read_shards(paths))["input_ids"]))
    assert Counter(unpack_sequences(create_epoch(jettok.load_jets(paths), compact))) == expected


def test_the_stream_mixes_processes_and_depends_only_on_the_seed(compact, shards):
    def read_targets(seed, pack_count=40):
        packs = jettok.PackedJets(jettok.load_jets(shards), compact, seed=seed, turn=False)
        return unpack_sequences(islice(packs, pack_count))

    targets = read_targets(0)
    assert targets == read_targets(0) != read_targets(1)
    assert len({ids[0] for ids in read_targets(0, 1)}) >= 5
    epoch_length = len(set(targets))
    assert targets[:50] != targets[epoch_length : epoch_length + 50]


def test_the_split_keeps_events_whole_and_does_not_depend_on_the_seed(compact, shards, jets):
    def read_split(split, seed):
        return set(unpack_sequences(create_epoch(jettok.load_jets(shards), compact, split, seed=seed)))

    validation = read_split("validation", 0)
    assert validation
    assert validation == read_split("validation", 1)
    assert not validation & read_split("train", 2)
    is_held_out = np.array([tuple(ids) in validation for ids in compact(text_target=jets)["input_ids"]])
    assert not set(jets.event[is_held_out].tolist()) & set(jets.event[~is_held_out].tolist())
    assert stream.is_validation(np.arange(100_000)).mean() == pytest.approx(0.02, abs=1e-3)


def test_hide_rate_masks_a_fraction_of_the_jets(compact, shards):
    packs = jettok.PackedJets(jettok.load_jets(shards), compact, repeat=False, hide_rate=0.5)
    trees = compact.decode_trees([list(ids) for ids in unpack_sequences(packs, "input_ids", "source_lengths")])
    assert ak.mean(np.isnan(trees.charge[:, 0])) == pytest.approx(0.2, abs=0.06)
    assert ak.mean(ak.all(trees.pid == 0, axis=1)) == pytest.approx(0.25, abs=0.06)
    assert ak.mean(ak.all(np.isnan(trees.d0), axis=1)) == pytest.approx(0.46, abs=0.08)


def test_a_stream_resumes_at_any_position_without_reading_earlier_groups(compact, shards, monkeypatch):
    def create_stream(**options):
        return jettok.PackedJets(jettok.load_jets(shards), compact, jettok.PackLimits(2000, 2000), **options)

    def record_read(self, *arguments):
        reads.append(arguments)
        return read_tables(self, *arguments)

    monkeypatch.setattr(stream, "MIN_GROUP_SHARDS", 2)
    uninterrupted = create_stream()
    expected = [pack["labels"].tolist() for pack in islice(uninterrupted, 100)]
    reads = []
    read_tables = stream.PackedJets._read_tables
    monkeypatch.setattr(stream.PackedJets, "_read_tables", record_read)
    for pack_count in range(0, 90, 7):
        resumed = create_stream(start=uninterrupted.get_position(pack_count))
        reads.clear()
        assert [pack["labels"].tolist() for pack in islice(resumed, 3)] == expected[pack_count : pack_count + 3]
        assert len(reads) <= 2
        assert next(iter(create_stream(start=resumed.get_position(2))))["labels"].tolist() == expected[pack_count + 2]
    assert uninterrupted.get_position(99).epoch >= 3


@pytest.mark.parametrize("kind", ["streamed", "filtered", "in memory"])
def test_a_stream_reads_each_shards_origin(compact, shards, monkeypatch, kind):
    monkeypatch.setattr(stream, "MIN_GROUP_SHARDS", 2)
    monkeypatch.setattr(stream, "ROW_GROUP_SIZE", 120)
    jets = read_shards(shards) if kind == "in memory" else jettok.load_jets(shards)
    if kind == "filtered":
        jets = jets.filter(lambda jet: jet["entry"] % 2)
    origins = jettok.PackedJets(jets, compact)._origins
    assert [origin.split(":")[1] for origin in origins] == ["qq", "cc", "bb", "gg", "ztautau"]


@pytest.mark.parametrize("arrange", [np.tile, np.repeat])
def test_every_group_of_shards_has_the_same_mix_of_processes(arrange):
    processes = list("abcde")
    origins = arrange(processes, 40)
    for group_count in range(1, 7):
        groups = stream.group_shards(origins, group_count, np.random.default_rng(group_count))
        assert sorted(np.concatenate(groups)) == list(range(200))
        shard_counts = np.array([[np.sum(origins[group] == process) for process in processes] for group in groups])
        assert np.abs(shard_counts - 40 / group_count).max() < 2


def read_packed_weights(jets, tokenizer, weights):
    """Return the packs' weights in the order of `jets`, with NaN for a jet that is in no pack."""
    packs = list(create_epoch(ak.with_field(jets, weights, "weight"), tokenizer))
    packed_weights = np.concatenate([pack["jet_weights"] for pack in packs])
    assert packed_weights.dtype == np.float32
    weight_by_target = dict(zip(unpack_sequences(packs), packed_weights, strict=True))
    return np.array([weight_by_target.get(tuple(ids), np.nan) for ids in tokenizer(text_target=jets)["input_ids"]])


@pytest.mark.parametrize("scale", [1, 1e-12, 3e5])
def test_each_jet_gets_its_weight_relative_to_the_mean(compact, jets, scale):
    jets = ak.with_field(jets[:100], ["a.root"] * 100, "file")
    weights = np.random.default_rng(0).uniform(-1, 4, 100)
    np.testing.assert_allclose(read_packed_weights(jets, compact, scale * weights), weights / weights.mean(), rtol=1e-5)


def test_files_with_different_weight_scales_count_by_their_jets(compact, jets):
    jets = ak.with_field(jets[:6], ["a.root", "b.root"] * 3, "file")
    packed_weights = read_packed_weights(jets, compact, np.array([1, 1e-9, 1, 2e-9, 1, 3e-9]))
    np.testing.assert_allclose(packed_weights, [1, 0.5, 1, 1, 1, 1.5], rtol=1e-6)


def test_jets_with_non_finite_weights_are_left_out_unless_weights_are_off(compact, jets):
    weights = np.array([np.nan, 2, np.inf, 6])
    jets = ak.with_field(ak.with_field(jets[:4], ["a.root"] * 4, "file"), weights, "weight")
    np.testing.assert_allclose(read_packed_weights(jets, compact, weights), [np.nan, 0.5, np.nan, 1.5])
    weighted = create_epoch(jets, compact)
    assert (len(unpack_sequences(weighted)), weighted.skipped) == (2, 2)
    (pack,) = create_epoch(jets, compact, weights=False)
    assert len(pack["source_lengths"]) == 4
    assert "jet_weights" not in pack


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("jets", "jets"),
        ("tokenizer", None),
        ("limits", 4096),
        ("split", 1),
        ("seed", 0.5),
        ("seed", -1),
        ("packer", "best"),
        ("hide_rate", "0.1"),
        ("task", "pretrain"),
        ("weights", "no"),
    ],
)
def test_a_wrong_argument_is_named_with_its_value(compact, jets, name, value):
    with pytest.raises(jettok.JettokError, match=f"^{name} must .*not {value!r}$"):
        jettok.PackedJets(**{"jets": jets[:2], "tokenizer": compact, name: value})
