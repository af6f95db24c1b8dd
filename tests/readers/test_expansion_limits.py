"""Small files that expand to many GB are streamed or rejected, under a cap on the address space."""

import gzip
import io
import resource
import sys
import zipfile
from contextlib import contextmanager
from pathlib import Path

import h5py
import numpy as np
import pytest
from hepmc_samples import format_hepmc, make_b_jet_record

import jettok
from jettok.readers import array_files, hepmc_text
from jettok.readers.base import ReadOptions
from jettok.readers.formats import open_reader

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads the address space size from /proc")

MB = 2**20
HEPMC_START = b"HepMC::Asciiv3-START_EVENT_LISTING\nE 0 0 0\n"


@contextmanager
def limit_memory(extra_bytes):
    """Make allocations fail once the address space has grown by `extra_bytes`."""
    original_limits = resource.getrlimit(resource.RLIMIT_AS)
    page_count = int(Path("/proc/self/statm").read_text().split()[0])
    resource.setrlimit(resource.RLIMIT_AS, (page_count * resource.getpagesize() + extra_bytes, original_limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, original_limits)


def assert_rejected(path, message, **options):
    with limit_memory(1024 * MB), pytest.raises(jettok.JettokError, match=f"{path.name}: .*{message}"):
        jettok.read_jets(path, quiet=True, **options)


def write_npz_header(path, shape, fortran_order=False):
    """The limits apply to the header, so the data can be left out."""
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f4", "fortran_order": fortran_order, "shape": shape})
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("jets.npy", header.getvalue())


@pytest.mark.parametrize("suffix", [".npz", ".h5"])
@pytest.mark.parametrize(
    ("shape", "message"),
    [((2, 10**9, 4), "in each row; the limit is 1 MB"), ((10**12, 10, 4), "the limit is 200 times the file size")],
)
def test_huge_array_is_rejected(tmp_path, suffix, shape, message):
    path = tmp_path / f"jets{suffix}"
    if suffix == ".npz":
        write_npz_header(path, shape)
    else:
        with h5py.File(path, "w") as file:
            file.create_dataset("jets", shape, "f4", chunks=True, compression="gzip")
    assert_rejected(path, message, columns="px,py,pz,e")


def test_huge_label_rows_are_rejected(tmp_path):
    with h5py.File(tmp_path / "jets.h5", "w") as file:
        file["jets"] = np.ones((2, 3, 4))
        file.create_dataset("labels", (2, 10**10), "f4", chunks=True)
    assert_rejected(tmp_path / "jets.h5", "labels, of shape", columns="px,py,pz,e")


def test_huge_blocks_are_rejected(tmp_path, monkeypatch):
    with h5py.File(tmp_path / "jets.h5", "w") as file:
        file.create_dataset("jets", (2, 10, 4), "f4", chunks=(10**7, 10, 4), maxshape=(None, 10, 4), compression="gzip")
    assert_rejected(tmp_path / "jets.h5", "blocks of 1,526 MB", columns="px,py,pz,e")
    monkeypatch.setattr(array_files, "MAX_COMPRESSION_RATIO", 10**9)
    write_npz_header(tmp_path / "jets.npz", (10**7, 10, 4), fortran_order=True)
    assert_rejected(tmp_path / "jets.npz", "blocks of 1,526 MB", columns="px,py,pz,e")


def test_wide_rows_are_streamed_in_small_batches(tmp_path, monkeypatch):
    monkeypatch.setattr(array_files, "MAX_COMPRESSION_RATIO", 10**9)
    with h5py.File(tmp_path / "jets.h5", "w") as file:
        file.create_dataset("jets", (4096, 2**16, 4), "f4", chunks=(1, 2**16, 4))  # 4 GB
    with limit_memory(512 * MB):
        reader = open_reader(tmp_path / "jets.h5", ReadOptions(columns="px,py,pz,e"))
        assert len(next(reader.read(range(4096)))) == 32


@pytest.mark.parametrize(
    ("pattern", "megabytes", "message"),
    [
        (b"\0\0", 8192, "exceeds the limit of 256 MB"),
        (b"A\n", 64, "lines; the limit is 2,000,000"),
        (b"1 ", 64, "a line of .* bytes; the limit is"),
    ],
)
def test_huge_hepmc_event_is_rejected(tmp_path, pattern, megabytes, message):
    member = gzip.compress(pattern * (MB // len(pattern)))
    (tmp_path / "events.gz").write_bytes(gzip.compress(HEPMC_START) + member * megabytes + gzip.compress(b"\n"))
    assert_rejected(tmp_path / "events.gz", message)


def test_long_compressed_listing_is_streamed_in_bounded_batches(tmp_path, monkeypatch):
    monkeypatch.setattr(hepmc_text, "MAX_BATCH_PARTICLES", 40)
    member = gzip.compress(format_hepmc([make_b_jet_record()]) * 1000)
    (tmp_path / "events.gz").write_bytes(member * 2000)  # 3 GB of text
    with limit_memory(512 * MB):
        reader = open_reader(tmp_path / "events.gz", ReadOptions())
        assert len(next(reader.read(*reader.get_entry_ranges()))) == 3
