import awkward as ak
import numpy as np
import pytest
from conftest import read_shards

from jettok.errors import JettokError
from jettok.jets.definition import JetDefinition
from jettok.simulation.processes import Simulation
from jettok.simulation.pythia import create_pythia
from jettok.simulation.user_settings import read_user_settings
from jettok.storage.shard_builder import simulate_shards

MULTILINE_SETTINGS = """\
PhaseSpace:pTHatMin = 150
/*
PhaseSpace:pTHatMin = 15
Random:seed = 4
*/
UncertaintyBands:List = {
  up fsr:muRfac=0.5,
  down fsr:muRfac=2.0
}"""


def read_settings_file(directory, content):
    path = directory / "seed=1.cmnd"
    path.write_bytes(content)
    return read_user_settings([str(path)], supports_matching=False)


def test_user_settings_change_the_sample(tmp_path):
    (tmp_path / "stable.cmnd").write_text("\ufeff310:mayDecay = off  ! K0S\r\n\r\n! comment\r\n", "utf-8")
    settings = (str(tmp_path / "stable.cmnd"), "HardQCD:gg2gg = on", "PhaseSpace:pTHatMin = 300")
    simulate_shards(tmp_path / "out", Simulation(30, ("custom",), pythia=settings), JetDefinition(min_pt=200))
    truth = ak.flatten(read_shards(tmp_path / "out").truth)
    assert ak.any(truth.pid == 310)
    assert np.isnan(truth.flight[truth.pid == 310].to_numpy()).all()


def test_unknown_setting_is_rejected_before_any_output(tmp_path):
    with pytest.raises(JettokError, match="HardQCD:everything"):
        simulate_shards(tmp_path / "out", Simulation(5, pythia=("HardQCD:everything = on",)), JetDefinition())
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("line_ending", ["\n", "\r\n"])
def test_block_comments_and_multiline_lists_follow_pythia(tmp_path, line_ending):
    settings = read_settings_file(tmp_path, MULTILINE_SETTINGS.replace("\n", line_ending).encode())
    pythia = create_pythia(settings.texts)
    assert pythia.parm("PhaseSpace:pTHatMin") == 150
    variations = [text.strip() for text in pythia.settings.wvec("UncertaintyBands:List")]
    assert variations == ["up fsr:muRfac=0.5", "down fsr:muRfac=2.0"]
    assert len(settings.effective_lines) == 2


def test_unterminated_comment_does_not_hide_later_settings(tmp_path):
    settings = read_settings_file(tmp_path, b"/*\nPhaseSpace:pTHatMin = 15")
    pythia = create_pythia(["\n".join([*settings.texts, "PhaseSpace:mHatMin = 70"])])
    assert (pythia.parm("PhaseSpace:pTHatMin"), pythia.parm("PhaseSpace:mHatMin")) == (0, 70)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("HardQCD:all = on".encode("utf-16"), "UTF-16"),
        ("HardQCD:all = on".encode("utf-16-be"), "UTF-16"),
        (b"Beams:frameType = 4\nBeams:LHEF = events.lhe", "Beams:LHEF .* --lhe"),
        (b"beams:frametype 5", "Beams:frameType = 5 .* --lhe"),
        (b"Alpgen:file = events", "Alpgen:file .* --lhe"),
        (b"  random:seed=3", "random:seed and use --seed"),
        (b"Main:subrun = 0\nHardQCD:all = on", "Main:subrun"),
        (b"UncertaintyBands:List = {up fsr:muRfac=0.5,", "no closing }"),
        (b"HardQCD:all = on\nHardQCD:everything = on", "HardQCD:everything"),
    ],
)
def test_unusable_settings_file_is_rejected_by_name(tmp_path, content, message):
    with pytest.raises(JettokError, match=f"seed=1.cmnd.*{message}"):
        read_settings_file(tmp_path, content)


def test_included_files_are_validated(tmp_path):
    (tmp_path / "included.cmnd").write_text("Beams:LHEF = events.lhe\n")
    with pytest.raises(JettokError, match="Beams:LHEF"):
        read_settings_file(tmp_path, f"include = {tmp_path / 'included.cmnd'}".encode())


def test_jet_matching_requires_delphes():
    assert read_user_settings(["JetMatching:merge = on"], supports_matching=True).texts == ("JetMatching:merge = on",)
    with pytest.raises(JettokError, match="needs --detector delphes"):
        read_user_settings(["JetMatching:merge = on"], supports_matching=False)
