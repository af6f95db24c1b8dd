"""Manifests, resuming and migration of shard directories."""

import os
import shutil
from pathlib import Path

import awkward as ak
import numpy as np
import pytest

import jettok
from jettok.jets.definition import JetDefinition
from jettok.readers.base import ReadOptions
from jettok.storage.directory import open_shards
from jettok.storage.jobs import Job, Task, lock_directory
from jettok.storage.shard_builder import convert_files, open_sources

OPTIONS = ReadOptions(columns="pt,eta,phi")
JETS_PER_FILE = 5
STORED_SHARD = Path(__file__).parents[1] / "stored/0.1.0/jets.parquet"


def write_array(path, seed, pt=9.0):
    np.save(path, np.random.default_rng(seed).normal([pt, 0, 0], [1, 0.1, 0.1], (JETS_PER_FILE, 4, 3)))


def convert(paths, directory, options=OPTIONS, **job_options):
    return convert_files(paths, directory, JetDefinition(), options, workers=1, **job_options)


def count_jets(paths):
    return sum(len(jets) for source in open_sources(paths, JetDefinition(), OPTIONS) for jets, _ in source())


def interrupt_after_first_task(finished_count, total_count):
    if finished_count == 1:
        raise KeyboardInterrupt


@pytest.fixture
def inputs(tmp_path):
    directory = tmp_path / "inputs"
    directory.mkdir()
    for seed, name in enumerate("abc"):
        write_array(directory / f"{name}.npy", seed)
    return directory


@pytest.fixture
def parent(inputs, tmp_path):
    convert(inputs, tmp_path / "parent/deep/jets")
    return tmp_path / "parent"


@pytest.mark.parametrize("pattern", ["deep/jets", ".", "*/jets", "deep/jets/*.parquet", "**/*.parquet"])
def test_a_deleted_shard_is_named_and_restored(parent, inputs, pattern):
    shard = parent / "deep/jets/jets-000001.parquet"
    content = shard.read_bytes()
    shard.unlink()
    with pytest.raises(jettok.JettokError, match=r"jets-000001\.parquet: this shard is missing"):
        open_shards(parent / pattern)
    assert len(open_shards(parent / "deep/jets/jets-00000[02].parquet")) == 2
    finished_counts = []
    convert(inputs, parent / "deep/jets", progress=lambda finished, total: finished_counts.append(finished))
    assert finished_counts == [2, 3]
    assert shard.read_bytes() == content
    assert count_jets(parent / pattern) == 3 * JETS_PER_FILE


def test_a_shard_that_the_manifest_lacks_is_refused(parent):
    shutil.copy(parent / "deep/jets/jets-000001.parquet", parent / "deep/jets/jets-000001 copy.parquet")
    with pytest.raises(jettok.JettokError, match=r"copy\.parquet: not in its directory's manifest"):
        open_shards(parent)


def test_a_damaged_manifest_is_named(parent):
    (parent / "deep/jets/.jettok.json").write_text("{")
    with pytest.raises(jettok.JettokError, match=r"\.jettok\.json: damaged manifest"):
        open_shards(parent)


@pytest.mark.parametrize("pattern", [".", "deep/*", "deep/*/jets-*.parquet"])
def test_an_interrupted_conversion_below_the_input_is_refused(parent, inputs, pattern):
    with pytest.raises(KeyboardInterrupt):
        convert(inputs, parent / "deep/killed", progress=interrupt_after_first_task)
    with pytest.raises(jettok.JettokError, match="killed: not finished"):
        open_shards(parent / pattern)


def test_an_output_inside_the_input_directory_resumes(inputs):
    with pytest.raises(KeyboardInterrupt):
        convert(inputs, inputs / "jets", progress=interrupt_after_first_task)
    for _ in range(2):
        assert convert(inputs, inputs / "jets").get_kept_count("jets") == 3 * JETS_PER_FILE


def test_a_file_beside_its_own_shards_is_not_read_twice(inputs, tmp_path):
    convert(inputs / "a.npy", inputs / "jets")
    moved = shutil.copytree(inputs, tmp_path / "moved", copy_function=shutil.copy)
    (moved / "a.npy").rename(moved / "renamed.npy")
    with pytest.raises(jettok.JettokError, match=r"renamed\.npy: it was converted to the shards in .*jets"):
        count_jets(moved)
    assert sum(shard.num_jets for shard in open_shards(moved)) == JETS_PER_FILE
    assert count_jets([moved / "jets", moved / "b.npy"]) == 2 * JETS_PER_FILE


@pytest.mark.parametrize("remedy", ["repair", "remove", "skip"])
def test_finished_shards_are_kept_after_a_bad_input(inputs, tmp_path, remedy):
    write_array(inputs / "c.npy", 2, pt=9000)  # It opens, and its units fail once it is read.
    with pytest.raises(jettok.JettokError, match=r"c\.npy"):
        convert(inputs, tmp_path / "jets")
    with pytest.raises(jettok.JettokError, match="not finished"):
        open_shards(tmp_path / "jets")
    if remedy == "repair":
        write_array(inputs / "c.npy", 2)
    elif remedy == "remove":
        (inputs / "c.npy").unlink()
    finished_counts = []
    options = ReadOptions(columns="pt,eta,phi", skip_bad=remedy == "skip")
    convert(inputs, tmp_path / "jets", options, progress=lambda finished, total: finished_counts.append(finished))
    assert finished_counts[0] == 2
    assert count_jets(tmp_path / "jets") == (3 if remedy == "repair" else 2) * JETS_PER_FILE


@pytest.mark.parametrize("change", ["input", "settings"])
def test_kept_shards_are_not_reused_after_a_change(inputs, tmp_path, change):
    write_array(inputs / "c.npy", 2, pt=9000)
    with pytest.raises(jettok.JettokError):
        convert(inputs, tmp_path / "jets")
    (inputs / "c.npy").unlink()
    algorithm = "kt" if change == "settings" else "ca"
    if change == "input":
        write_array(inputs / "a.npy", 7)
        os.utime(inputs / "a.npy", (0, 0))
    convert_files(inputs, tmp_path / "jets", JetDefinition(algorithm=algorithm), OPTIONS, workers=1)
    expected = jettok.read_jets(inputs, algorithm=algorithm, columns="pt,eta,phi", quiet=True)
    stored = ak.from_parquet(tmp_path / "jets")
    assert stored.reco.px.tolist() == expected.reco.px.tolist()
    assert stored.exponent.tolist() == expected.exponent.tolist()


def test_a_failure_without_finished_shards_leaves_nothing(inputs, tmp_path):
    write_array(inputs / "a.npy", 0, pt=9000)
    with pytest.raises(jettok.JettokError):
        convert(inputs, tmp_path / "jets")
    assert not (tmp_path / "jets").exists()


def test_a_job_runs_only_tasks_without_output(tmp_path):
    written_keys = []

    def make_task(key):
        return Task(key, lambda path: written_keys.append(key) or path.write_text(key))

    job = Job(tmp_path / "staging", workers=1)
    job.run_tasks([make_task("a"), make_task("b")])
    assert [path.read_text() for path in job.run_tasks([make_task("c"), make_task("b")])] == ["c", "b"]
    assert written_keys == ["a", "b", "c"]


def test_a_locked_directory_refuses_a_second_writer(inputs, tmp_path):
    with lock_directory(tmp_path / "jets"), pytest.raises(jettok.JettokError, match="another jettok"):
        convert(inputs, tmp_path / "jets")


def test_a_directory_name_need_not_be_utf_8(inputs, tmp_path):
    directory = tmp_path / os.fsdecode(b"donn\xe9es")
    convert(inputs, directory)
    assert count_jets(directory) == len(list(jettok.load_jets(directory))) == 3 * JETS_PER_FILE


@pytest.mark.parametrize("streaming", [True, False])
def test_format_1_shards_gain_the_jet_definition(parent, streaming, tmp_path, monkeypatch):
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "cache")
    old_shard, new_shard = open_shards([STORED_SHARD, parent / "deep/jets/jets-000000.parquet"])
    assert old_shard.schema == new_shard.schema
    assert next(old_shard.read()).radius.tolist() == [0.4] * 4
    rows = list(jettok.load_jets([STORED_SHARD, parent], streaming))
    np.testing.assert_equal([row["radius"] for row in rows], [0.4] * 4 + [np.nan] * 3 * JETS_PER_FILE)
    assert {row["exponent"] for row in rows} == {0}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jettok.read_jets(5), "paths must be .* not 5"),
        (lambda: jettok.read_jets([None]), r"paths must be .* not \[None\]"),
        (lambda: jettok.read_jets("a.root", radius="0.4"), "radius must be a number, not '0.4'"),
        (lambda: jettok.read_jets("a.root", min_pt=None), "min_pt must be a number, not None"),
        (lambda: jettok.read_jets("a.root", algorithm=["kt"]), r"algorithm must be .* not \['kt'\]"),
        (lambda: jettok.read_jets("a.root", quiet="no"), "quiet must be True or False, not 'no'"),
        (lambda: jettok.load_jets(None), "folder must be .* not None"),
        (lambda: jettok.load_jets("jets", streaming="no"), "streaming must be True or False, not 'no'"),
    ],
)
def test_a_wrong_type_names_the_argument_and_its_value(call, message):
    with pytest.raises(jettok.JettokError, match=message):
        call()
