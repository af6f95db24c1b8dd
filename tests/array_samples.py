"""Four small jets as padded arrays of shape (4, 8), and writers for array files."""

import awkward as ak
import h5py
import numpy as np

from jettok.physics.kinematics import PX, PZ, from_pt_eta_phi

_RNG = np.random.default_rng(0)
COUNTS = np.array([5, 1, 0, 8])
IS_REAL = np.arange(8) < COUNTS[:, None]
PT = _RNG.uniform(5, 90, IS_REAL.shape) * IS_REAL
ETA = _RNG.normal(1, 0.1, IS_REAL.shape) * IS_REAL
PHI = _RNG.normal(0, 0.1, IS_REAL.shape) * IS_REAL
PID = _RNG.choice([22, -211, 321, 2112, -11], IS_REAL.shape) * IS_REAL
P4 = from_pt_eta_phi(PT, ETA, PHI, 0.0)


def assert_sample_jets(jets):
    assert ak.num(jets.reco).tolist() == [9, 1, 0, 15]
    roots = jets.reco[COUNTS > 0][:, 0]
    expected_p4 = P4.sum(axis=1)[COUNTS > 0]
    np.testing.assert_allclose(roots.px, expected_p4[:, PX], rtol=1e-5)
    np.testing.assert_allclose(roots.pz, expected_p4[:, PZ], rtol=1e-5)


def get_leaves(jets):
    """Return the identified constituents of all jets. Inner nodes have pid 0."""
    return ak.flatten(jets.reco[jets.reco.pid != 0])


def write_hdf5(path, **datasets):
    with h5py.File(path, "w") as file:
        file.update(datasets)
    return path


def write_array(path, array):
    """Write one array in the container that the end of `path` names: npy, npz, compressed.npz or h5."""
    if path.suffix == ".h5":
        write_hdf5(path, **{"group/jets": array})
    elif path.suffix == ".npy":
        np.save(path, array)
    elif path.name.endswith("compressed.npz"):
        np.savez_compressed(path, jets=array)
    else:
        np.savez(path, jets=array)
    return path
