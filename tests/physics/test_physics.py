import numpy as np
import particle
import pytest
import vector
from build_species import build_species_table
from checker import get_species_data

from jettok.physics import kinematics, pdg
from jettok.physics.classes import to_detector_class
from jettok.physics.species import load_builtin_species, read_builtin_table


def test_species_table_matches_pythia():
    assert build_species_table() == read_builtin_table()


def test_quantum_numbers_match_pythia():
    species = load_builtin_species()
    assert species.quantum_numbers.tolist() == [list(get_species_data(pid)[0]) for pid in species.pid.tolist()]


def test_charges_and_hadron_flags_match_the_particle_library():
    pdgids = [entry.pdgid for entry in particle.Particle.findall() if abs(entry.pdgid) > 10]
    # No supported generator produces tetraquarks or pentaquarks.
    pdgids = [pdgid for pdgid in pdgids if not pdgid.is_diquark and not 10**8 <= abs(pdgid) < 10**9]
    pid = np.array(pdgids, np.int64)
    for _ in range(2):  # The second pass reads the values that the first stored in the look-up tables.
        assert pdg.get_charge(pid).tolist() == [round(pdgid.charge) for pdgid in pdgids]
        assert pdg.is_hadron(pid).tolist() == [pdgid.is_hadron or pdgid.is_nucleus for pdgid in pdgids]
    assert not pdg.is_hadron(np.array([2101, 3303, 81, 82, 90, 92, 990, 9900441, 1000021, 1009213])).any()


@pytest.mark.parametrize(
    ("pid", "expected_charge"),
    [
        (1009213, 1),  # R-hadron: gluino, u, dbar
        (1009313, 0),  # R-hadron: gluino, d, sbar
        (1000612, 1),  # R-hadron: stop, dbar
        (1092224, 2),  # R-hadron: gluino, u, u, u
        (1000993, 0),  # R-hadron: gluino, gluon
        (4900011, -1),  # Hidden Valley partner of the electron
        (4900111, 0),  # dark mesons and a dark baryon
        (4900211, 0),
        (4900213, 0),
        (4901114, 0),
        (52, 0),  # dark matter fermion
        (1000022, 0),  # neutralino
        (1000024, 1),  # chargino
        (5100011, -1),  # Kaluza-Klein electron
        (9900024, 1),  # right-handed W
        (10000150, 15),  # Q-ball
    ],
)
def test_charge_and_visibility_beyond_the_standard_model(pid, expected_charge):
    assert pdg.get_charge(np.array([pid, -pid])).tolist() == [expected_charge, -expected_charge]
    assert pdg.is_invisible(np.array([pid])).tolist() == [expected_charge == 0]


def test_ids_outside_the_lookup_table_do_not_share_an_entry():
    assert [pdg.get_charge(np.array([pid])).item() for pid in (6000, 10213, 10113, -10213, -6000)] == [0, 1, 0, -1, 0]


def test_partons_are_coloured_and_visible():
    partons = np.array([1, -2, 5, 21, 2101, -2203])
    assert pdg.is_coloured(partons).all()
    assert not pdg.is_invisible(partons).any()
    assert not pdg.is_coloured(np.array([0, 11, 22, 130, 211, 2212, 3122])).any()


def test_detector_classes_hide_the_species():
    pid = np.array([321, -2212, 2112, 310, 22, 11, -13])
    assert to_detector_class(pid, pdg.get_charge(pid)).tolist() == [211, -211, 130, 130, 22, 11, -13]


def test_kinematics_match_vector():
    rng = np.random.default_rng(0)
    p4, frame = (kinematics.from_pt_eta_phi(*rng.uniform([1, -3, -3, 0.1], [90, 3, 3, 5], (200, 4)).T) for _ in "ab")
    p4_vector = vector.array(kinematics.to_p4_columns(p4))
    frame_vector = vector.array(kinematics.to_p4_columns(frame))
    np.testing.assert_allclose(kinematics.to_pt_eta_phi(p4), [p4_vector.pt, p4_vector.eta, p4_vector.phi])
    np.testing.assert_allclose(kinematics.compute_mass(p4), p4_vector.mass)
    np.testing.assert_allclose(kinematics.compute_delta_r(p4, frame), p4_vector.deltaR(frame_vector))
    boosted = p4_vector.boostCM_of_p4(frame_vector)
    expected = [boosted.px, boosted.py, boosted.pz, boosted.E]
    np.testing.assert_allclose(kinematics.boost_to_rest(p4, frame).T, expected, rtol=1e-6)
