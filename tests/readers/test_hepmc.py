import bz2
import gzip
import lzma
import os
import re
from functools import partial

import awkward as ak
import numpy as np
import pyarrow as pa
import pyhepmc
import pytest
from hepmc_samples import B_FLIGHT, TRUTH_TREE_PIDS, format_hepmc, make_b_jet_record, make_flat_record
from writers import generate_pythia_events, write_hepmc

import jettok
from jettok.jets.truth import build_truth_trees
from jettok.physics.kinematics import P4
from jettok.readers import hepmc_text
from jettok.readers.base import ReadOptions
from jettok.readers.formats import open_reader

VERSIONS = ["hepmc2", "hepmc3"]
RECORDS_BY_GENERATOR = {
    "herwig": make_b_jet_record(),
    "pythia6": make_b_jet_record(beam_status=3, parton_status=3, cluster_pid=92, cluster_status=2),
    "pythia8": make_b_jet_record(parton_status=23, cluster_pid=5, cluster_status=71),
    "sherpa": make_b_jet_record(beam_status=2, parton_status=3, cluster_pid=5),
}
COMPRESSORS = {
    "gzip": gzip.compress,
    "zstd": partial(pa.compress, codec="zstd", asbytes=True),
    "bzip2": bz2.compress,
    "xz": partial(lzma.compress, preset=0),
}


@pytest.fixture(scope="module")
def pythia_events():
    return generate_pythia_events("bb", 6)


@pytest.fixture(scope="module", params=VERSIONS)
def pythia_file(request, pythia_events, tmp_path_factory):
    path = tmp_path_factory.mktemp("hepmc") / "events"
    write_hepmc(path, pythia_events, request.param)
    return path


@pytest.fixture(scope="module", params=VERSIONS)
def listing(request):
    return format_hepmc([make_b_jet_record()] * 6, request.param)


@pytest.fixture
def read_bytes(tmp_path):
    def read_bytes(content, **options):
        (tmp_path / "events").write_bytes(content)
        return jettok.read_jets(tmp_path / "events", quiet=True, **options)

    return read_bytes


def summarize_jets(jets):
    assert len(jets) > 0
    px = np.round(ak.flatten(jets.reco.px), 3)
    return jets.reco.pid.tolist(), px.tolist(), jets.truth.pid.tolist(), jets.event.tolist(), jets.weight.tolist()


def test_truth_trees_match_the_written_record(pythia_events, pythia_file):
    jets = jettok.read_jets(pythia_file)
    axes = np.stack([jets.reco[name][:, 0].to_numpy() for name in P4], axis=1, dtype=float)
    expected = build_truth_trees(pythia_events.particles, jets.entry.to_numpy(), axes, 0.4).to_awkward()
    assert len(jets) > 5
    assert jets.truth[["parent", "pid"]].tolist() == expected[["parent", "pid"]].tolist()
    np.testing.assert_allclose(ak.flatten(jets.truth.flight), ak.flatten(expected.flight), rtol=1e-5, atol=1e-6)
    assert ak.all((jets.event == jets.entry + 100) & (jets.weight == 0.5))


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("generator", RECORDS_BY_GENERATOR)
def test_status_conventions_give_one_tree_and_exclude_the_beam_spot(read_bytes, version, generator):
    jets = read_bytes(format_hepmc([RECORDS_BY_GENERATOR[generator]] * 4, version, collision_point=(0.5, -0.3, 40)))
    assert jets.truth.pid.tolist() == [TRUTH_TREE_PIDS] * 4
    np.testing.assert_allclose(jets.truth.flight[jets.truth.pid == 511], B_FLIGHT, rtol=1e-5)
    tracks = ak.flatten(jets.reco[abs(jets.reco.pid) == 211])
    assert len(tracks) > 4
    assert np.abs(tracks.dz.to_numpy()).max() < 1
    assert np.abs(tracks.d0.to_numpy()).max() < 0.3


@pytest.mark.parametrize("version", VERSIONS)
def test_flat_record_has_neither_truth_nor_impact_parameters(read_bytes, version):
    jets = read_bytes(format_hepmc([make_flat_record([211, -211, 22])], version, collision_point=(0.5, -0.3, 40)))
    assert ak.num(jets.truth).tolist() == [0]
    assert ak.any(abs(jets.reco.pid) == 211)
    assert np.isnan(ak.flatten(jets.reco.dz).to_numpy()).all()


@pytest.mark.parametrize("detector", ["none", "particle"])
def test_parton_level_file_gives_jets_only_without_a_detector(read_bytes, detector):
    content = format_hepmc([make_flat_record([21, 2, 2101, 211])])
    with pytest.raises(jettok.JettokError, match=r"events: the file has no hadrons.* 3 of 4 .*--detector none"):
        read_bytes(content)
    (tree,) = read_bytes(content, detector=detector).reco
    assert tree.energy[0] == pytest.approx((30 + 15 + 10 + 7.5) * np.cosh(0.5), rel=1e-4)
    assert tree.pid[tree.pid != 0].tolist() == [211]
    assert len(tree) == 7


def test_stray_parton_in_a_hadronised_event_is_counted(read_bytes):
    jets = read_bytes(format_hepmc([make_flat_record([211, -211, 21])]))
    assert jets.attrs["tally"]["candidates: dropped, parton in a hadronised event"] == 1


def test_stable_dark_hadrons_are_invisible(read_bytes):
    (tree,) = read_bytes(format_hepmc([make_flat_record([22, 4900211, 52])]), detector="none").reco
    assert tree.pid.tolist() == [22]


FILE_VARIANTS = {
    **COMPRESSORS,
    **{
        f"two {codec} streams": lambda text, compress=compress: compress(text[:999]) + compress(text[999:])
        for codec, compress in COMPRESSORS.items()
    },
    "crlf": lambda text: text.replace(b"\n", b"\r\n"),
    "no footer": lambda text: text[: text.rindex(b"HepMC::")],
    "bom, no final newline": lambda text: b"\xef\xbb\xbf" + text.rstrip(),
    "trailing blanks": lambda text: text.replace(b"\n", b" \t\n").rstrip(b"\n"),
    "blank lines": lambda text: text.replace(b"\n", b"\n\n"),
    "repeated spaces": lambda text: text.replace(b" ", b"  "),
    "comments": lambda text: text.replace(b"\nU ", "\n#é\nU ".encode()),
}


@pytest.mark.parametrize("variant", FILE_VARIANTS)
def test_file_variants_give_the_same_jets(read_bytes, listing, variant):
    assert summarize_jets(read_bytes(FILE_VARIANTS[variant](listing))) == summarize_jets(read_bytes(listing))


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (lambda text: text.decode().encode("utf-16"), "UTF-16"),
        (lambda text: text.decode().encode("utf-16-le"), "UTF-16"),
        (lambda text: text.decode().encode("utf-16-be"), "UTF-16"),
        (lambda text: text.replace(b"\n", b"\r"), "carriage return"),
        (lambda text: text[: text.rindex(b"\nHepMC::")], "event 5 .*last line has no newline"),
        (lambda text: text.replace(b"\nE ", b"\nX ", 1), "before its first event line"),
        (lambda text: text + text.replace(b"\nE ", b"\nX ", 1), "before its first event line"),
        (lambda text: text.replace(b"\nU GEV", b"\nu MEV"), "event 0 .*malformed line 'u MEV MM'"),
        (lambda text: text.replace(b"GEV", b"KEV"), "event 0 .*'KEV MM'"),
        (lambda text: text.replace(b" 511 ", b" 51.1 "), r"event 0 .*'51\.1'"),
        (lambda text: re.sub(rb"\nV -1 .*", b"", text), "event 0"),
        (lambda text: text.replace(b" 0.0000000000e+00 1", b" 0 0 1"), "event 0 .*fields in the P lines"),
        (lambda text: text.replace(b"6.5000000000e+03", b"nan"), "event 0 .*not finite"),
    ],
)
def test_rejection_names_the_cause(read_bytes, listing, transform, message):
    with pytest.raises(jettok.JettokError, match=f"events: .*{message}"):
        read_bytes(transform(listing))


def test_compressed_file_with_a_name_that_is_not_utf8(listing, tmp_path):
    path = tmp_path / os.fsdecode(b"\xe9.gz")
    path.write_bytes(gzip.compress(listing))
    assert len(jettok.read_jets(path)) == 6


def test_entry_ranges_cover_every_event_once(read_bytes, pythia_file, monkeypatch):
    monkeypatch.setattr(hepmc_text, "EVENTS_PER_BATCH", 2)
    monkeypatch.setattr(hepmc_text, "EVENTS_PER_RANGE", 4)
    assert open_reader(pythia_file, ReadOptions()).get_entry_ranges() == [range(4), range(4, 6)]
    compressed_jets = read_bytes(gzip.compress(pythia_file.read_bytes(), 1))
    assert summarize_jets(jettok.read_jets(pythia_file)) == summarize_jets(compressed_jets)


@pytest.mark.parametrize("version", VERSIONS)
def test_units_are_converted_and_a_false_header_is_detected(read_bytes, version):
    gev_listing = format_hepmc([make_b_jet_record()], version)
    mev_listing = format_hepmc([make_b_jet_record()], version, "MEV", "CM")
    expected = summarize_jets(read_bytes(gev_listing))
    jets = read_bytes(mev_listing)
    assert summarize_jets(jets) == expected
    assert jets.truth.flight[0, 1] == pytest.approx(B_FLIGHT)
    for content, true_unit in (
        (gev_listing.replace(b"GEV", b"MEV"), "GeV"),
        (mev_listing.replace(b"MEV", b"GEV"), "MeV"),
    ):
        with pytest.raises(jettok.JettokError, match="implausible units"):
            read_bytes(content)
        assert summarize_jets(read_bytes(content, units=true_unit)) == expected


@pytest.mark.parametrize("lost_bytes", [45, 300, 900])
@pytest.mark.parametrize("whole_lines", [False, True])
def test_truncated_event_is_named(read_bytes, listing, lost_bytes, whole_lines):
    content = listing.rstrip()[:-lost_bytes]
    if whole_lines:
        content = content[: content.rindex(b"\n") + 1]
    with pytest.raises(jettok.JettokError, match=r"events: event 5 .*truncated"):
        read_bytes(content)
    assert read_bytes(content, skip_bad=True).entry.tolist() == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("codec", COMPRESSORS)
def test_truncated_compressed_stream_is_rejected(read_bytes, listing, codec):
    content = COMPRESSORS[codec](listing * 60) + COMPRESSORS[codec](listing)[:-100]
    with pytest.raises(jettok.JettokError, match="events: truncated or corrupt from event"):
        read_bytes(content)


def test_skip_bad_stops_after_many_consecutive_errors(read_bytes, listing, monkeypatch):
    monkeypatch.setattr(hepmc_text, "MAX_CONSECUTIVE_ERRORS", 3)
    jets = read_bytes(listing + b"E 0\n" * 1000, skip_bad=True)
    skipped = [key for key in jets.attrs["tally"] if key.startswith("skipped")]
    assert len(jets) == 6
    assert len(skipped) == 4
    assert "events 9 to 1005 were not read" in skipped[-1]


@pytest.mark.parametrize("transform", [bytes, gzip.compress])
def test_max_events_stops_before_a_corrupt_event(read_bytes, listing, transform):
    assert read_bytes(transform(listing.rstrip()[:-300]), max_events=5).entry.tolist() == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("option", ["jet_collection", "label_branch", "keep_branches", "features"])
def test_branch_option_is_refused(read_bytes, option):
    with pytest.raises(jettok.JettokError, match=f"events: {option}=.* is not supported"):
        read_bytes(format_hepmc([make_b_jet_record()]), **{option: "name"})


def test_cycle_terminates(read_bytes):
    content = b"""HepMC::Asciiv3-START_EVENT_LISTING
E 0 2 4
P 1 2 21 50 0 0 50 0 11
P 2 1 21 50 0 0 50 0 11
P 3 2 111 50 0 0 50 0 2
P 4 3 22 50 0 0 50 0 1
"""
    assert read_bytes(content, detector="none").truth.pid.tolist() == [[21, 111, 22]]


def test_joined_listings_of_all_dialects(read_bytes):
    hepmc1_listing = b"""HepMC::IO_Ascii-START_EVENT_LISTING
E 7 -1.0 -1.0 -1.0 20 0 1 1 12345 1 0.25
V -1 0 0 0 0 0 1 2 0
P 1 111 50 0 0 50 2 0 0 -1 0
P 2 22 30 0 0 30 1 0 0 0 0
P 3 22 20 0 0 20 1 0 0 0 0
HepMC::IO_Ascii-END_EVENT_LISTING
"""
    hepmc2_listing, hepmc3_listing = (format_hepmc([make_b_jet_record()], version) for version in VERSIONS)
    hepmc3_listing = hepmc3_listing.replace(b"START_EVENT_LISTING\n", b"START_EVENT_LISTING\nW first\\|second\n")
    jets = read_bytes(hepmc2_listing + hepmc3_listing + hepmc1_listing, detector="none")
    assert jets.truth.pid.tolist() == [TRUTH_TREE_PIDS, TRUTH_TREE_PIDS, [0, 111, 22, 22]]
    assert jets.event.tolist() == [100, 100, 7]
    assert jets.weight.tolist() == [0.5, 0.5, 0.25]


@pytest.mark.parametrize("name", ["herwig7_pp13.hepmc", "sherpa_pp13.hepmc", "pythia8_pp13p6_MeV.hepmc3"])
def test_real_files_match_the_hepmc_library(real_files, name):
    reader = open_reader(real_files / "hepmc" / name, ReadOptions())
    (events,) = reader.read(*reader.get_entry_ranges())
    with pyhepmc.open(reader.path) as library_events:
        for record, event in zip(events.particles.to_awkward().tolist(), library_events, strict=True):
            event.set_units(pyhepmc.Units.MomentumUnit.GEV, pyhepmc.Units.LengthUnit.MM)
            parent_pids = {}
            for particle in event.particles:
                key = (particle.pid, particle.status, round(particle.momentum.pz, 5))
                parent_pids.setdefault(key, set()).update(parent.pid for parent in particle.parents)
            assert len(record) == len(event.particles)
            for row in record:
                expected_pids = parent_pids[row["pid"], row["status"], round(row["pz"], 5)]
                if row["mother"] >= 0:
                    assert record[row["mother"]]["pid"] in expected_pids
                else:
                    assert row["status"] not in (1, 2) or not expected_pids


@pytest.mark.parametrize(
    "name",
    ["herwig7_pp13.hepmc", "sherpa_pp13.hepmc", "pythia8_pp14_hardscatter.hepmc3.zst", "pythia6_multi_listing.hepmc"],
)
def test_decays_in_real_files_conserve_charge_and_momentum(real_files, name):
    jets = jettok.read_jets(real_files / "hepmc" / name, radius=1.0, min_pt=1, detector="none", skip_bad=True)
    counts = jets.attrs["tally"]
    decay_count = sum(count for key, count in counts.items() if key.startswith("decays"))
    assert counts["decays: balanced"] >= max(100, 0.99 * decay_count)


def test_corrupt_events_of_real_joined_listings_are_listed(real_files):
    path = real_files / "hepmc/pythia6_multi_listing.hepmc"
    with pytest.raises(jettok.JettokError, match=r"event 5 .*not finite"):
        jettok.read_jets(path)
    counts = jettok.read_jets(path, skip_bad=True).attrs["tally"]
    assert [re.search(r"event (\d+)", key)[1] for key in counts if key.startswith("skipped")] == ["5", "8", "15"]
    assert sum(count for key, count in counts.items() if key.startswith("events")) == 14


def test_real_flat_record_has_neither_truth_nor_impact_parameters(real_files):
    jets = jettok.read_jets(real_files / "hepmc/jewel_flat.hepmc")
    assert len(jets) > 0
    assert ak.all(ak.num(jets.truth) == 0)
    assert np.isnan(ak.flatten(jets.reco.d0).to_numpy()).all()


def test_real_parton_level_file(real_files):
    with pytest.raises(jettok.JettokError, match="no hadrons"):
        jettok.read_jets(real_files / "reports/partons.hepmc3")
    assert set(jettok.read_jets(real_files / "reports/partons.hepmc3", detector="none").entry.tolist()) == {0, 1, 2}


def test_real_xz_and_bzip2_files_give_the_jets_of_the_plain_file(real_files, read_bytes):
    compressed_content = (real_files / "reports/herwig.hepmc.xz").read_bytes()
    content = lzma.decompress(compressed_content)
    expected = summarize_jets(read_bytes(content, min_pt=1))
    assert summarize_jets(read_bytes(compressed_content, min_pt=1)) == expected
    assert summarize_jets(read_bytes(bz2.compress(content), min_pt=1)) == expected
