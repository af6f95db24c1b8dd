"""`write_jets`: jets in memory to shards."""

import awkward as ak
import numpy as np
import pytest
from conftest import read_shards
from feature_samples import add_features

import jettok
from jettok.jets.builder import recluster
from jettok.jets.definition import JetDefinition
from jettok.readers.base import ReadOptions
from jettok.storage import jet_writer
from jettok.storage.directory import open_shards
from jettok.storage.shard_builder import open_sources


def test_written_jets_are_read_back_unchanged(jets, tmp_path, monkeypatch):
    monkeypatch.setattr(jet_writer, "JETS_PER_SHARD", 16)
    sample = ak.with_field(add_features(jets[:40]), jets.flavour[:40] == 5, "label")
    jettok.write_jets(ak.unflatten(jettok.attach_vector_behavior(sample), [30, 0, 10]), tmp_path)
    shards = open_shards(tmp_path)
    assert [shard.num_jets for shard in shards] == [16, 16, 8]
    assert {shard.definition for shard in shards} == {JetDefinition()}
    assert not shards[0].is_ready_made
    expected = ak.with_field(sample, sample.label.to_numpy().astype(np.int64), "label")
    assert ak.array_equal(read_shards(tmp_path), expected, equal_nan=True, same_content_types=False)

    shards[1].path.unlink()
    first_mtime = shards[0].path.stat().st_mtime_ns
    jettok.write_jets(sample, tmp_path)
    assert (len(read_shards(tmp_path)), shards[0].path.stat().st_mtime_ns) == (40, first_mtime)
    with pytest.raises(jettok.JettokError, match="choose a new directory"):
        jettok.write_jets(ak.with_field(sample, ~sample.label, "label"), tmp_path)


def test_shards_with_different_fields_load_together(jets, tmp_path):
    jettok.write_jets(ak.without_field(jets[:2], ("reco", "candidate")), tmp_path / "a")
    jettok.write_jets(add_features(jets[:3]), tmp_path / "b")
    rows = list(jettok.load_jets([tmp_path / "a", tmp_path / "b"]))
    assert {node["candidate"] for row in rows[:2] for node in row["reco"]} == {-1}
    assert [row["area"] is None for row in rows] == [True, True, False, False, False]
    assert [row["reco"][0]["quality"] is None for row in rows] == [True, True, False, False, False]


def test_jets_from_arrays_stay_ready_made(tmp_path):
    jettok.write_jets(jettok.jets_from_arrays(np.full((3, 2, 3), 2.0), "kt", columns="pt,eta,phi"), tmp_path)
    (shard,) = open_shards(tmp_path)
    assert (shard.is_ready_made, shard.definition.algorithm) == (True, "kt")


@pytest.mark.parametrize(
    ("modify", "message"),
    [
        (lambda jets: jets[:0], "jets is empty"),
        (lambda jets: jets[["reco", "truth"]], "lacks the fields flavour, file"),
        (lambda jets: jets.reco, "expected jets with a `reco` field"),
        (lambda jets: ak.with_field(jets, [0.5] * 4, "label"), "`label` must hold an integer"),
        (lambda jets: ak.with_field(jets, [1, 2, None, 4], "weight"), "`weight` must hold a number"),
        (lambda jets: ak.with_field(jets, [0.4, 0.4, 0.8, 0.8], "radius"), r"differ in radius \(0.4 and 0.8\)"),
        (lambda jets: ak.concatenate([jets, recluster(jets, 1.0)]), "differ in exponent"),
        (lambda jets: ak.with_field(jets, jets.reco[["px", "py"]], "reco"), "lack the fields"),
    ],
)
def test_invalid_jets_leave_no_output(jets, tmp_path, modify, message):
    with pytest.raises(jettok.JettokError, match=message):
        jettok.write_jets(modify(jets[:4]), tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_max_events_keeps_the_first_events_of_shuffled_shards(jets, tmp_path, monkeypatch):
    monkeypatch.setattr(jet_writer, "JETS_PER_SHARD", 10)
    sample = jets[jets.file == jets.file[0]][:50]
    jettok.write_jets(sample, tmp_path)
    sources = open_sources(tmp_path, JetDefinition(), ReadOptions(max_events=5))
    entries = [entry for source in sources for batch, _ in source() for entry in batch.entry.tolist()]
    assert sorted(set(entries)) == sorted(set(sample.entry.tolist()))[:5]
    with pytest.raises(jettok.JettokError, match="not made with label_branch"):
        open_sources(tmp_path, JetDefinition(), ReadOptions(label_branch="Jet_partonFlavour"))
