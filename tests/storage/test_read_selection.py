"""`cut`, `max_events`, kept branches and features, from files through shards."""

from pathlib import Path

import awkward as ak
import numpy as np
import pytest
from jet_collection_samples import write_nanoaod
from root_helpers import EVENT_COUNT, get_sample_events

import jettok
from jettok.cut_flow import CutFlow
from jettok.jets.definition import JetDefinition
from jettok.readers.base import ReadOptions
from jettok.readers.nanoaod import NanoAODReader
from jettok.storage.directory import open_shards
from jettok.storage.shard_builder import convert_files, open_sources

OPTIONS = {"jet_collection": "Jet", "keep_branches": ["Jet_btag*", "PV_npvs"], "features": "PFCands_trkQuality"}
CUT = "pt > 40 and Jet_btagDeepFlavB > 0.3"


@pytest.fixture(scope="module")
def nanoaod_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("nanoaod") / "nano.root"
    write_nanoaod(path, get_sample_events())
    return path


@pytest.fixture(scope="module")
def all_jets(nanoaod_file):
    return jettok.read_jets(nanoaod_file, **OPTIONS)


@pytest.fixture(scope="module")
def shard_directory(nanoaod_file, tmp_path_factory):
    directory = tmp_path_factory.mktemp("shards")
    convert_files(nanoaod_file, directory, JetDefinition(), ReadOptions(**OPTIONS), workers=1)
    return directory


def read_sources(paths, **options):
    batches = [batch for source in open_sources(paths, JetDefinition(), ReadOptions(**options)) for batch in source()]
    cut_flow = CutFlow()
    for _, batch_cut_flow in batches:
        cut_flow.merge(batch_cut_flow)
    return ak.concatenate([jets for jets, _ in batches]), cut_flow


def test_shards_store_all_fields(shard_directory, all_jets):
    [shard] = open_shards(shard_directory)
    np.testing.assert_equal(ak.concatenate(list(shard.read())).tolist(), all_jets.tolist())
    assert shard.is_ready_made


@pytest.mark.parametrize("max_events", [3, 5, 7, EVENT_COUNT + 1])
def test_cut_and_max_events_select_from_files_and_shards(
    nanoaod_file, shard_directory, all_jets, max_events, monkeypatch
):
    monkeypatch.setattr(NanoAODReader, "entries_per_range", 5)
    entries = ak.to_numpy(all_jets.entry)
    is_read_by_path = {
        nanoaod_file: entries < max_events,
        shard_directory: np.isin(entries, np.unique(entries)[:max_events]),
    }
    for path, is_read in is_read_by_path.items():
        is_selected = is_read & (all_jets.pt > 40) & (all_jets.Jet_btagDeepFlavB > 0.3)
        jets, cut_flow = read_sources(path, **OPTIONS, cut=CUT, max_events=max_events)
        np.testing.assert_equal(jets.tolist(), all_jets[is_selected].tolist())
        assert cut_flow.get_kept_count("jets") == len(jets)
        assert cut_flow[f"jets: dropped, failed the cut {CUT}"] == ak.sum(is_read & ~is_selected)
        assert ("max_events" in str(cut_flow)) == (max_events < EVENT_COUNT)


def test_max_events_keeps_every_simulated_process():
    directory = Path(__file__).parents[1] / "stored/0.2.0/simulated"
    jets, _ = read_sources(directory, max_events=1)
    events = set(zip(jets.file.tolist(), jets.entry.tolist(), strict=True))
    assert len(events) == len(set(jets.file.tolist())) == 2


def test_batches_have_every_event_with_its_jet_count_before_the_cut(nanoaod_file, all_jets):
    [source] = open_sources(nanoaod_file, JetDefinition(), ReadOptions(jet_collection="Jet", cut="pt < 0"))
    [(events, jets, _)] = source.read_batches()
    assert len(jets) == 0
    assert events["entry"].tolist() == list(range(EVENT_COUNT))
    assert events["jet_count"].tolist() == np.bincount(all_jets.entry, minlength=EVENT_COUNT).tolist()


def test_a_skipped_file_has_the_fields_of_the_others(nanoaod_file, all_jets, tmp_path):
    (tmp_path / "empty.root").touch()
    jets = jettok.read_jets([tmp_path / "empty.root", nanoaod_file], **OPTIONS, skip_bad=True)
    assert jets.type == all_jets.type


@pytest.mark.parametrize(
    "change",
    [{"cut": CUT}, {"max_events": 3}, {"features": ()}, {"keep_branches": "Jet_pt"}, {"label_branch": "Jet_jetId"}],
)
def test_resuming_refuses_changed_options(nanoaod_file, shard_directory, change):
    with pytest.raises(jettok.JettokError, match="made with other settings"):
        convert_files(nanoaod_file, shard_directory, JetDefinition(), ReadOptions(**OPTIONS | change), workers=1)


@pytest.mark.parametrize(
    "options", [{"jet_collection": "FatJet"}, {"keep_branches": "Jet_pt"}, {"features": "Jet_pt"}, {"resonances": True}]
)
def test_shards_refuse_options_that_they_were_not_made_with(shard_directory, options):
    with pytest.raises(jettok.JettokError, match=f"{min(options)}.*make it again"):
        read_sources(shard_directory, **options)


def test_inputs_with_different_fields_are_refused(shard_directory, delphes_file):
    with pytest.raises(jettok.JettokError, match="differ in the fields Jet_btagDeepFlavB"):
        read_sources([shard_directory, delphes_file])


def test_command_line_converts_a_jet_collection(run, nanoaod_file, all_jets):
    options = ["--jet-collection", "Jet", "--keep-branches", "Jet_btag*", "--keep-branches", "Jet_jetId,PV_npvs"]
    output = run("convert", nanoaod_file, "--out", "jets", *options, "--cut", "jet == 1", "--workers", 1)
    jets = ak.from_parquet("jets")
    assert jets.PV_npvs.tolist() == all_jets[all_jets.jet == 1].PV_npvs.tolist()
    assert f"{len(all_jets) - len(jets)} dropped, failed the cut jet == 1" in output


@pytest.mark.parametrize("release", ["0.1.0", "0.2.0"])
def test_shards_without_candidate_gain_it_as_unknown(release):
    path = Path(__file__).parents[1] / "stored" / release / "jets.parquet"
    [shard] = open_shards(path)
    jets = ak.concatenate(list(shard.read(batch_size=3)))
    stored_reco = ak.from_parquet(path).reco
    assert set(ak.flatten(jets.reco.candidate).tolist()) == {-1}
    np.testing.assert_equal(jets.reco[stored_reco.fields].tolist(), stored_reco.tolist())
