"""ATLAS's flavour-tagging HDF5, written here from tracks with known production vertices."""

import awkward as ak
import h5py
import numpy as np
import pytest
from array_samples import write_hdf5
from numpy.lib.recfunctions import drop_fields, rename_fields

import jettok
from jettok.readers import arrays
from jettok.readers.impact import compute_line_impact

_RNG = np.random.default_rng(0)
SHAPE = (5, 6)
IS_VALID = _RNG.random(SHAPE) < 0.7
IS_VALID[2] = False
JET_ETA = _RNG.uniform(-2.4, 2.4, (5, 1))
JET_PHI = np.array([[3.1], [-3.1], [0.0], [1.0], [-2.0]])
PT = _RNG.uniform(1, 100, SHAPE)  # GeV
ETA = JET_ETA + _RNG.normal(0, 0.1, SHAPE)
PHI = JET_PHI + _RNG.normal(0, 0.1, SHAPE)
CHARGE = _RNG.choice([-1, 1], SHAPE)
LEPTON_ID = -CHARGE * _RNG.choice([0, 11, 13], SHAPE)
HIT_COUNT = _RNG.integers(0, 9, SHAPE)
LABELS = [5, 4, 0, 15, 5]
# Every track starts 3 mm along its jet's axis in the transverse plane.
VERTEX = 3 * np.stack(np.broadcast_arrays(np.cos(JET_PHI), np.sin(JET_PHI), np.sinh(JET_ETA), PT)[:3], axis=-1)
D0_ERROR = 0.02
DZ_ERROR = 0.05


def make_table(fields):
    values = np.broadcast_arrays(*fields.values())
    return np.rec.fromarrays(values, names=list(fields)).view(np.ndarray)


def make_jets():
    return make_table(
        {
            "pt": np.float32([2e5, 1e5, 3e4, 8e4, 5e4]),
            "eta": JET_ETA[:, 0],
            "phi": JET_PHI[:, 0],
            "eventNumber": 2**40 + np.arange(5) // 2,
            "mcEventWeight": 0.5,
            "HadronConeExclTruthLabelID": np.int32(LABELS),
            "R10TruthLabel_R22v1": np.int32([11, 12, 10, 1, 10]),
            "GN2v01_pb": np.float16([0.75, 0.25, 0, 0.125, 1]),
            "GN2v01_pc": np.float16(0.5),
        }
    )


def make_tracks():
    """Use ATLAS's lifetime signs, which are positive for a vertex on the jet's axis, to get the signs of d0 and z0."""
    sin_theta = 1 / np.cosh(ETA)
    d0 = 3 * np.sin(JET_PHI - PHI)  # sin(jet phi - phi) d0 > 0
    z0 = 3 * (np.sinh(JET_ETA) - np.cos(JET_PHI - PHI) * np.sinh(ETA))
    with np.errstate(over="ignore"):
        half_precision_pt = np.float16(1000 * PT)
    fields = {
        "pt": half_precision_pt,
        "deta": ETA - JET_ETA,
        "dphi": PHI - JET_PHI,
        "qOverP": CHARGE * sin_theta / (1000 * PT),
        "d0": d0,
        "z0SinTheta": z0 * sin_theta,
        "d0Uncertainty": D0_ERROR,
        "z0SinThetaUncertainty": DZ_ERROR * sin_theta,
        "lifetimeSignedD0Significance": np.abs(d0) / D0_ERROR,
        "lifetimeSignedZ0SinThetaSignificance": np.sign(JET_ETA - ETA) * z0 / DZ_ERROR,
    }
    fields = {name: np.where(IS_VALID, values, np.nan) for name, values in fields.items()}
    integers = {"leptonID": np.int8(LEPTON_ID), "numberOfPixelHits": np.uint8(HIT_COUNT), "ftagTruthOriginLabel": 3}
    return make_table(fields | integers | {"valid": IS_VALID})


@pytest.fixture
def read_tables(tmp_path):
    def read_tables(tables=(), **options):
        path = write_hdf5(tmp_path / "atlas.h5", **{"jets": make_jets(), "tracks": make_tracks(), **dict(tables)})
        return jettok.read_jets(path, quiet=True, **options)

    return read_tables


def get_tracks(jets):
    """Return the leaves in the order of the file's slots."""
    leaves = jets.reco[jets.reco.candidate >= 0]
    return ak.flatten(leaves[ak.argsort(leaves.candidate)])


def drop_table_fields(table, names):
    return drop_fields(table.ravel(), names, usemask=False).reshape(table.shape)


@pytest.mark.parametrize("dropped_fields", [(), ("pt", "valid", "d0Uncertainty", "z0SinThetaUncertainty")])
def test_tracks_match_their_true_lines(read_tables, monkeypatch, dropped_fields):
    monkeypatch.setattr(arrays, "MAX_BATCH_ROWS", 2)
    assert np.isinf(make_tracks()["pt"]).any()
    jets = read_tables({"tracks": drop_table_fields(make_tracks(), dropped_fields)})
    tracks = get_tracks(jets)
    assert tracks.candidate.tolist() == np.nonzero(IS_VALID)[1].tolist()
    assert tracks.charge.tolist() == CHARGE[IS_VALID].tolist()
    assert tracks.pid.tolist() == np.where(LEPTON_ID, LEPTON_ID, 211 * CHARGE)[IS_VALID].tolist()
    d0, dz = compute_line_impact(VERTEX[IS_VALID], ETA[IS_VALID], PHI[IS_VALID])
    expected = {"d0": d0, "dz": dz, "d0_err": D0_ERROR, "dz_err": DZ_ERROR}
    momentum = {"px": PT * np.cos(PHI), "py": PT * np.sin(PHI), "pz": PT * np.sinh(ETA)}
    for name, values in (expected | {name: values[IS_VALID] for name, values in momentum.items()}).items():
        np.testing.assert_allclose(tracks[name].to_numpy(), values, rtol=1e-3, err_msg=name)
    assert jets.label.tolist() == LABELS
    assert jets.event.tolist() == make_jets()["eventNumber"].tolist()
    assert jets.weight.tolist() == [0.5] * 5
    assert len(jets.reco[2]) == 0


def test_truth_fields_change_nothing_but_the_label(read_tables):
    tables = {
        "jets": drop_table_fields(make_jets(), ["HadronConeExclTruthLabelID", "R10TruthLabel_R22v1"]),
        "tracks": drop_table_fields(make_tracks(), ["ftagTruthOriginLabel"]),
    }
    assert ak.array_equal(read_tables(tables), ak.without_field(read_tables(), "label"), equal_nan=True)


def test_missing_lepton_id_and_jet_phi(read_tables):
    jets = rename_fields(drop_table_fields(make_jets(), ["phi"]), {"pt": "pt_btagJes", "eta": "eta_btagJes"})
    tracks = get_tracks(read_tables({"jets": jets, "tracks": drop_table_fields(make_tracks(), ["leptonID"])}))
    assert not ak.any(tracks.pid)
    assert tracks.charge.tolist() == CHARGE[IS_VALID].tolist()
    np.testing.assert_allclose(np.arctan2(tracks.py, tracks.px), (PHI - JET_PHI)[IS_VALID], rtol=1e-5)


def test_valid_track_without_a_momentum_is_counted(read_tables):
    tracks = make_tracks()
    tracks["valid"][2, 0] = True
    assert read_tables({"tracks": tracks}).attrs["tally"]["candidates: dropped, momentum not finite"] == 1


def test_kept_fields_features_and_label_branch(read_tables):
    jets = read_tables(
        keep_branches="GN2v01_p*",
        features=["tracks.numberOfPixelHits", "jets.pt"],
        label_branch="R10TruthLabel_R22v1",
        cut="jets.pt > 20000",
    )
    assert jets.GN2v01_pb.tolist() == [0.75, 0.25, 0, 0.125, 1]
    assert jets.GN2v01_pc.to_numpy().dtype == np.float32
    assert jets["jets.pt"].tolist() == make_jets()["pt"].tolist()
    assert jets.label.tolist() == [11, 12, 10, 1, 10]
    assert get_tracks(jets)["tracks.numberOfPixelHits"].tolist() == HIT_COUNT[IS_VALID].tolist()


def test_collection_selects_a_table_of_tracks(read_tables):
    jets = read_tables({"tracks_loose": make_tracks()[:, :2]}, collection="tracks_loose", features="tracks_loose.d0")
    assert get_tracks(jets)["tracks_loose.d0"].tolist() == (-get_tracks(jets).d0).tolist()
    assert len(get_tracks(jets)) == IS_VALID[:, :2].sum()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"features": "tracks.ftagTruthOriginLabel"}, "features: .*generator information"),
        ({"features": "R10TruthLabel_R22v1"}, "features: .*generator information"),
        ({"features": "numberOfPixelHits"}, r"features: .*did you mean tracks\.numberOfPixelHits"),
        ({"keep_branches": "tracks.d0"}, "keep_branches: .*branch of the candidates"),
        ({"label_branch": "GN2v01_pb"}, "label_branch: GN2v01_pb must hold integers"),
        ({"collection": "flow"}, "there is no table of tracks 'flow'; select one of tracks"),
        ({"jet_collection": "jets"}, "jet_collection='jets' is not supported"),
        ({"columns": "pt,eta,phi"}, "columns='pt,eta,phi' is not supported"),
        ({"convention": "cms"}, "convention='cms' is not supported"),
        ({"units": "GeV"}, "implausible units"),
        ({"tables": {"tracks": make_tracks()[:3]}}, "tracks has 3 jets, but jets"),
        ({"tables": {"tracks": drop_table_fields(make_tracks(), ["qOverP"])}}, "the table tracks lacks .* qOverP"),
        ({"tables": {"jets": drop_table_fields(make_jets(), ["eta"])}}, "the table jets lacks the field eta"),
    ],
)
def test_unusable_option_or_table_is_refused(read_tables, options, message):
    with pytest.raises(jettok.JettokError, match=rf"^[^:]*atlas\.h5: {message}"):
        read_tables(**options)


def test_corrupt_float_type_is_refused(tmp_path):
    path = write_hdf5(tmp_path / "atlas.h5", jets=make_jets(), tracks=make_tracks())
    float64_fields = bytes([52, 11, 0, 52]) + (1023).to_bytes(4, "little")  # bit positions, then the exponent bias
    path.write_bytes(path.read_bytes().replace(float64_fields, float64_fields[:-3] + b"\x13\0\0", 1))
    with pytest.raises(jettok.JettokError, match="the fields of its records overlap"):
        jettok.read_jets(path)


def test_real_mock_file_has_a_jet_in_each_row(real_files):
    path = real_files / "reports/atlas_ftag_mock.h5"
    with h5py.File(path) as file:
        jet_table, track_table = file["jets"][()], file["tracks"][()]
    valid_tracks = track_table[track_table["valid"]]
    jets = jettok.read_jets(path, keep_branches="MockTagger_pb")
    tracks = get_tracks(jets)
    assert jets.label.tolist() == jet_table["HadronConeExclTruthLabelID"].tolist()
    assert jets.MockTagger_pb.tolist() == jet_table["MockTagger_pb"].tolist()
    momentum = np.sqrt(tracks.px**2 + tracks.py**2 + tracks.pz**2)
    np.testing.assert_allclose(momentum, 1e-3 / valid_tracks["qOverP"], rtol=1e-5)
    np.testing.assert_allclose(-tracks.d0 / tracks.d0_err, valid_tracks["IP3D_signed_d0_significance"], rtol=1e-5)
