"""Property: a truncated or mutated file gives a `JettokError` or the content that an independent reader sees."""

import gzip
import io
import random
import re
from collections import Counter

import awkward as ak
import h5py
import numpy as np
import pyhepmc
import pytest
from array_samples import P4, write_array
from hepmc_samples import format_hepmc, make_b_jet_record

import jettok
from jettok.readers.base import ReadOptions
from jettok.readers.formats import open_reader

TEXT_BYTES = b"0123456789 \n-+.e,[]@EPVUW\0\xff"
ARRAY_COLUMNS = "px,py,pz,energy"
MOMENTUM = ("px", "py", "pz")


def mutate_bytes(content, rng, alphabet):
    """Truncate `content`, or replace, insert or delete a byte, or delete or repeat a line."""
    index = rng.randrange(len(content))
    byte = bytes([rng.choice(alphabet)])
    line_start = content.rfind(b"\n", 0, index) + 1
    line_stop = content.find(b"\n", index) + 1 or len(content)
    mutations = [
        content[:index],
        content[:index] + byte + content[index + 1 :],
        content[:index] + byte + content[index:],
        content[:index] + content[index + 1 :],
        content[:line_start] + content[line_stop:],
        content[:line_stop] + content[line_start:],
    ]
    return rng.choices(mutations, weights=[2, 6, 2, 2, 1, 1])[0]


def read_batch(path, **options):
    """Return the only batch of a small file, or None if the reader reports an error."""
    try:
        reader = open_reader(path, ReadOptions(**options))
        batches = [batch for entry_range in reader.get_entry_ranges() for batch in reader.read(entry_range)]
    except jettok.JettokError:
        return None
    if any(isinstance(batch, jettok.JettokError) for batch in batches):
        return None
    (batch,) = batches
    return batch


def summarize_batch(batch):
    """For each event: its number, its weight, and each particle's values with the pid of its mother."""
    summaries = []
    for index, record in enumerate(batch.particles.to_awkward().tolist()):
        particles = [
            (*(row[name] for name in ("pid", "status", "px", "py", "pz", "energy")), record[row["mother"]]["pid"])
            for row in record
            if row["mother"] >= 0
        ]
        summaries.append((batch.info["event"][index], batch.info["weight"][index], sorted(particles)))
    return summaries


def summarize_with_pyhepmc(content, version):
    summaries = []
    content = re.sub(b" +", b" ", content)  # The library counts each space as a field separator.
    with pyhepmc.open(io.BytesIO(content), format=version) as file:
        for event in file:
            event.set_units(pyhepmc.Units.MomentumUnit.GEV, pyhepmc.Units.LengthUnit.MM)
            particles = [
                (particle.pid, particle.status, *particle.momentum, particle.parents[0].pid)
                for particle in event.particles
                if particle.parents
            ]
            summaries.append((event.event_number, next(iter(event.weights), 1), sorted(particles)))
    return summaries


@pytest.mark.parametrize("version", ["hepmc2", "hepmc3"])
def test_mutated_hepmc_text(tmp_path, version, full):
    rng = random.Random(0)
    path = tmp_path / "events"
    # Short numbers, so that more mutations hit the structure.
    content = format_hepmc([make_b_jet_record()] * 2, version).replace(b"0.0000000000e+00", b"0")
    original = summarize_with_pyhepmc(content, version)
    outcomes = Counter()
    for _ in range(4000 if full else 300):
        mutated = mutate_bytes(content, rng, TEXT_BYTES)
        path.write_bytes(mutated)
        if (batch := read_batch(path, detector="none")) is None:
            outcomes["rejected"] += 1
            continue
        summary = summarize_batch(batch)
        if summary == original:
            outcomes["unchanged"] += 1
            continue
        outcomes["changed"] += 1
        # The library resolves only mothers that precede their daughters.
        if version == "hepmc2" or (batch.particles["mother"] < batch.particles.position).all():
            assert summary == summarize_with_pyhepmc(mutated, version), mutated
        if outcomes["changed"] % 10 == 0:
            assert is_rejected_or_finite(path)
    assert min(outcomes[name] for name in ("rejected", "unchanged", "changed")) > 10


def is_rejected_or_finite(path):
    try:
        jets = jettok.read_jets(path, quiet=True)
    except jettok.JettokError:
        return True
    return ak.all(np.isfinite(jets.reco.energy))


def test_mutated_gzip_stream(tmp_path):
    rng = random.Random(0)
    content = gzip.compress(format_hepmc([make_b_jet_record()] * 2), mtime=0)
    path = tmp_path / "events.gz"
    path.write_bytes(content)
    expected = summarize_batch(read_batch(path))
    for _ in range(200):
        path.write_bytes(mutate_bytes(content, rng, range(256)))
        batch = read_batch(path)
        assert batch is None or summarize_batch(batch) == expected


def load_array(path):
    if path.suffix == ".npy":
        return np.load(path)
    if path.suffix == ".npz":
        with np.load(path) as archive:
            return archive[archive.files[0]]
    with h5py.File(path) as file:
        (group,) = file.values()
        (dataset,) = group.values()
        return dataset[()]


@pytest.mark.parametrize("container", ["npy", "npz", "compressed.npz", "h5"])
def test_mutated_array_file(tmp_path, container, full):
    rng = random.Random(0)
    path = write_array(tmp_path / f"jets.{container}", P4[:2, :5].astype(np.float32))
    content = path.read_bytes()
    original = read_batch(path, columns=ARRAY_COLUMNS).candidates
    outcomes = Counter()
    for _ in range(3000 if full else 200):
        path.write_bytes(mutate_bytes(content, rng, range(256)))
        if (batch := read_batch(path, columns=ARRAY_COLUMNS)) is None:
            outcomes["rejected"] += 1
            continue
        outcomes["accepted"] += 1
        momenta = batch.candidates.stack(MOMENTUM)
        if np.array_equal(batch.candidates.counts, original.counts) and np.array_equal(
            momenta, original.stack(MOMENTUM)
        ):
            continue
        array = load_array(path)
        is_constituent = array.any(axis=-1)
        assert batch.candidates.counts.tolist() == is_constituent.sum(axis=1).tolist()
        np.testing.assert_array_equal(momenta, array[is_constituent][:, :3])
    assert min(outcomes["rejected"], outcomes["accepted"]) > 5
