import numpy as np
import pytest

from jettok.storage.jobs import lock_directory


def read_shard_bytes(directory):
    return {file.name: file.read_bytes() for file in directory.glob("*.parquet")}


@pytest.mark.parametrize(
    ("corrupt", "reason"),
    [
        (None, "no such file"),
        (lambda content: b"", "empty"),
        (lambda content: content[: len(content) // 2], "cut off"),
        (lambda content: content[:40], "cut-off"),
        (lambda content: b"%PDF-1.4", "not a format"),
        (lambda content: b"PAR1 and so on", "damaged Parquet"),
    ],
)
def test_bad_file_gives_one_error_line_and_no_output(run, delphes_file, checkpoint, tmp_path, corrupt, reason):
    if corrupt:
        (tmp_path / "bad.root").write_bytes(corrupt(delphes_file.read_bytes()))
    for command in (["convert"], ["predict", "--model", checkpoint]):
        error = run(*command, delphes_file, "bad.root", "--out", "out", fails=True)
        assert "bad.root: " in error
        assert reason in error
        assert {file.name for file in tmp_path.iterdir()} <= {"bad.root"}
    if corrupt:
        output = run("convert", delphes_file, "bad.root", "--out", "out", "--skip-bad", "--workers", 1)
        assert "skipped: bad.root: " in output


def test_invalid_option_gives_one_error_line_and_no_output(run, delphes_file, shards, tmp_path):
    for arguments, reason in (
        (["convert", delphes_file, "--radius", -1], "radius"),
        (["convert", delphes_file, "--algorithm", "cone"], "algorithm"),
        (["convert", delphes_file, "--min-pt", 5000], "no jets were found"),
        (["convert", delphes_file, "--labels", "labels.npy"], "labels"),
        (["convert", delphes_file, "--tree", "signal"], "signal"),
        (["convert", shards], "already a jet shard"),
        (["simulate", "--jets", 5, "--process", "xx"], "unknown process"),
        (["simulate", "--process", "bb", "--lhe", "events.lhe"], "not both"),
        (["simulate", "--jets", 5, "--pythia", "Random:seed = 5"], "use --seed"),
        (["simulate", "--jets", 5, "--pythia", "jetmatching:merge=on"], "needs --detector delphes"),
        (["train", shards, "--init", "model", "--scheme", "verbose"], "keeps its own"),
        (["train", delphes_file], "not a jet shard"),
        (["train", shards, "--config", "huge"], "config must be"),
        (["predict", shards, "--model", "nowhere"], "no such directory"),
    ):
        assert reason in run(*arguments, "--out", "out", fails=True)
        assert not (tmp_path / "out").exists()


def test_existing_directories_are_never_overwritten(run, delphes_file, tmp_path):
    first_output = run("convert", delphes_file, "--out", "jets")
    original_shards = read_shard_bytes(tmp_path / "jets")
    assert run("convert", delphes_file, "--out", "jets") == first_output
    assert "other settings (jets)" in run("convert", delphes_file, "--out", "jets", "--radius", 0.5, fails=True)
    assert "not empty" in run("train", "jets", "--out", "jets", fails=True)
    assert "not empty" in run("convert", delphes_file, "--out", ".", fails=True)
    with lock_directory(tmp_path / "locked"):
        assert "another jettok" in run("convert", delphes_file, "--out", "locked", fails=True)
    assert read_shard_bytes(tmp_path / "jets") == original_shards


def test_changed_labels_file_is_detected(run, tmp_path):
    (tmp_path / "set").mkdir()
    np.save("set/a.npy", np.ones((2, 4, 3)))
    command = ["convert", "set", "--columns", "pt,eta,phi", "--labels", "set/labels.npy", "--out", "jets"]
    np.save("set/labels.npy", [0, 1])
    run(*command)
    np.save("set/labels.npy", [1, 0])
    assert "other settings (inputs)" in run(*command, fails=True)
    np.save("set/labels.npy", [1, 0, 1])
    assert "2 jets, but --labels 'labels.npy' has shape (3,)" in run(*command, fails=True)


def test_damaged_shard_is_named(run, shards, checkpoint, tmp_path):
    content = bytearray(min(shards.glob("*.parquet")).read_bytes())
    offset = len(content) // 3
    content[offset : offset + 16] = bytes(range(16))
    (tmp_path / "bad.parquet").write_bytes(content)
    for command in (["train"], ["predict", "--model", checkpoint]):
        assert "bad.parquet: damaged" in run(*command, "bad.parquet", "--out", "out", fails=True)


def test_newer_shard_format_is_rejected(run, delphes_file, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("jettok.storage.shards.SHARD_FORMAT", 99)
        run("convert", delphes_file, "--out", "jets")
    assert "format 99 is newer" in run("show", "jets", fails=True)
