import gzip
import re
import tempfile

import numpy as np
import pytest
from conftest import read_shards

from jettok.errors import BadFileError
from jettok.jets.definition import JetDefinition
from jettok.readers.lhe import LesHouchesFile
from jettok.simulation.processes import Simulation
from jettok.storage import simulation_sources
from jettok.storage.shard_builder import simulate_shards

DETECTORS = ["builtin", pytest.param("delphes", marks=pytest.mark.full)]
HEADER = b"""<LesHouchesEvents version="3.0">
<header>
<!-- A generator's settings may quote an <event> tag. -->
</header>
<init>
11 -11 45.6 45.6 0 0 0 0 4 1
1.0 0.1 1.0 1
</init>
"""
FOOTER = b"</LesHouchesEvents>\n"


def format_event(index, quark=1):
    """e+ e- to a quark pair at the Z pole, with `index + 1` as the weight. A `quark` of 22 makes it invalid."""
    return f"""<event>
4 1 {index + 1} 91.2 0.0078 0.118
11 -1 0 0 0 0 0 0 45.6 45.6 0 0 9
-11 -1 0 0 0 0 0 0 -45.6 45.6 0 0 9
{quark} 1 1 2 501 0 45.6 0 0 45.6 0 0 9
-1 1 1 2 0 501 -45.6 0 0 45.6 0 0 9
</event>
""".encode()


def format_file(event_count, invalid_entries=()):
    events = (format_event(index, 22 if index in invalid_entries else 1) for index in range(event_count))
    return HEADER + b"".join(events) + FOOTER


def shower_file(directory, content, detector="builtin"):
    path = directory / "my events.lhe"
    path.write_bytes(content)
    simulation = Simulation(lhe=str(path), detector=detector)
    cut_flow = simulate_shards(directory / "out", simulation, JetDefinition(min_pt=5), workers=1)
    return read_shards(directory / "out"), cut_flow


def read_chunks(path, chunk_size):
    file = LesHouchesFile(path, chunk_size)
    return [content for _, content in file.iterate_chunks(range(file.event_count))]


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(simulation_sources, "CHUNK_SIZE", 12)


@pytest.mark.parametrize("detector", DETECTORS)
def test_each_event_is_showered_once_with_a_space_in_tmpdir(tmp_path, monkeypatch, small_chunks, detector):
    (tmp_path / "temporary files").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "temporary files"))
    monkeypatch.setattr(tempfile, "tempdir", None)
    jets, cut_flow = shower_file(tmp_path, format_file(20), detector)
    assert cut_flow.get_kept_count("events") == 20
    assert jets.entry[jets.jet == 0].tolist() == list(range(20))
    assert (jets.weight / jets.weight[0]).tolist() == pytest.approx((jets.entry + 1).tolist())
    (file_name,) = set(jets.file.tolist())
    assert re.fullmatch(r"lhe:my events\.lhe:[0-9a-f]{8}", file_name)


def test_madgraph_events_are_showered(real_files, tmp_path):
    events = gzip.decompress((real_files / "lhe/madgraph_pp_jj.lhe.gz").read_bytes()).split(b"</event>")[:40]
    jets, cut_flow = shower_file(tmp_path, b"</event>".join([*events, b"\n" + FOOTER]))
    assert sum(count for key, count in cut_flow.items() if key.startswith("events")) == 40
    assert 30 < np.max(jets.entry) < 40


@pytest.mark.parametrize("detector", DETECTORS)
def test_failed_events_are_counted(tmp_path, detector):
    invalid_entries = set(range(3, 40, 3))  # more than the ten after which Delphes stops by default
    jets, cut_flow = shower_file(tmp_path, format_file(40, invalid_entries), detector)
    assert cut_flow["events: dropped, Pythia failed on them"] == len(invalid_entries)
    assert set(jets.entry.tolist()) == set(range(40)) - invalid_entries


@pytest.mark.parametrize("detector", DETECTORS)
def test_failure_of_the_only_event_in_the_last_chunk_is_counted(tmp_path, small_chunks, detector):
    _, cut_flow = shower_file(tmp_path, format_file(13, invalid_entries={12}), detector)
    assert (cut_flow.get_kept_count("events"), cut_flow["events: dropped, Pythia failed on them"]) == (12, 1)


@pytest.mark.parametrize("detector", DETECTORS)
@pytest.mark.parametrize(
    ("content", "reason"),
    [
        pytest.param(
            format_file(3).replace(b" 0 0 4 1\n", b" 0 0 9 1\n"), "unknown Les Houches Accord weighting", id="init"
        ),
        pytest.param(format_file(3, invalid_entries=range(3)), "unphysical colour flow", id="events"),
    ],
)
def test_rejection_by_pythia_gives_its_reason(tmp_path, content, reason, detector):
    with pytest.raises(BadFileError, match=f"my events.lhe: .*{reason}"):
        shower_file(tmp_path, content, detector)
    assert not list(tmp_path.glob("out/*.parquet"))


def test_windows_file_gives_the_same_chunks(tmp_path):
    (tmp_path / "unix.lhe").write_bytes(format_file(5))
    windows_content = b'\xef\xbb\xbf<?xml version="1.0"?>\n' + format_file(5) + b"\x1a"
    (tmp_path / "windows.lhe").write_bytes(windows_content.replace(b"\n", b"\r\n"))
    assert read_chunks(tmp_path / "windows.lhe", 2) == read_chunks(tmp_path / "unix.lhe", 2)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        pytest.param(format_file(2).decode().encode("utf-16"), "UTF-16", id="utf16"),
        pytest.param(b"", "not a Les Houches event file", id="empty"),
        pytest.param(format_file(0), "holds no events", id="no-events"),
        pytest.param(format_file(2).replace(b'"3.0"', b'"9.0"'), 'version="9.0"', id="version"),
        pytest.param(format_file(2).removesuffix(FOOTER), "cut off after 2 events", id="no-footer"),
        pytest.param(format_file(2)[:-60], "event 1 .* is cut off", id="half-event"),
        pytest.param(gzip.compress(format_file(50))[:-40], "cut off", id="half-gzip"),
    ],
)
def test_damaged_file_is_rejected(tmp_path, content, message):
    (tmp_path / "events.lhe").write_bytes(content)
    with pytest.raises(BadFileError, match=f"events.lhe: .*{message}"):
        LesHouchesFile(tmp_path / "events.lhe", 10)


@pytest.mark.parametrize("chunk_size", [1, 3, 7, 100])
def test_chunks_partition_the_events(tmp_path, chunk_size):
    (tmp_path / "events.lhe.gz").write_bytes(gzip.compress(format_file(7)))
    file = LesHouchesFile(tmp_path / "events.lhe.gz", chunk_size)
    for start in range(0, 7, chunk_size):
        entries = range(start, min(start + chunk_size, 7))
        expected = HEADER + b"".join(map(format_event, entries)) + FOOTER
        assert next(file.iterate_chunks(range(start, 7))) == (entries, expected)


def test_every_truncation_is_rejected(tmp_path):
    content = format_file(3)
    for size in range(len(content.rstrip())):
        (tmp_path / "events.lhe").write_bytes(content[:size])
        with pytest.raises(BadFileError):
            LesHouchesFile(tmp_path / "events.lhe", 2)


def test_mutated_file_is_rejected_or_keeps_every_event(tmp_path):
    content = format_file(5)
    rng = np.random.default_rng(0)
    tag_offsets = [offset for tag in re.finditer(rb"<[^>]*>", content) for offset in range(*tag.span())]
    outcomes = set()
    for offset in [*tag_offsets, *rng.integers(len(content), size=200)]:
        replacement = rng.bytes(rng.integers(3))  # deletes, replaces or inserts a byte
        (tmp_path / "events.lhe").write_bytes(content[:offset] + replacement + content[offset + 1 :])
        try:
            chunks = read_chunks(tmp_path / "events.lhe", 2)
        except BadFileError:
            outcomes.add("rejected")
        else:
            outcomes.add("accepted")
            assert [chunk.count(b"</event>") for chunk in chunks] == [2, 2, 1], (offset, replacement)
    assert outcomes == {"rejected", "accepted"}
