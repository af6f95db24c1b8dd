"""Benchmarks of clustering, conversion, simulation and whole commands."""

import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import fastjet
import numpy as np
import uproot

from benchmarks.harness import (
    WORK_DIRECTORY,
    Result,
    Results,
    ensure_shards,
    load_sample,
    measure_seconds,
)
from jettok.jagged import Jagged
from jettok.jets.clustering import FASTJET_P4, MAX_FASTJET_RADIUS, build_reco_trees
from jettok.jets.definition import JetDefinition
from jettok.physics.kinematics import P4
from jettok.readers.base import ReadOptions
from jettok.readers.delphes import CANDIDATE_BRANCHES, PARTICLE_BRANCHES
from jettok.readers.delphes_tracks import TRACK_BRANCHES
from jettok.simulation.delphes import Delphes
from jettok.simulation.processes import BEAMS, PROCESSES, Simulation
from jettok.simulation.pythia import EventGenerator, add_seed_settings
from jettok.storage.shard_builder import convert_files, simulate_shards
from jettok.training.settings import Budget, Recipe
from jettok.training.train import train
from jettok.trees.schema import RECO_DTYPES, use_float64_momenta
from jettok.trees.traversal import get_leaf_mask

PYTHIA_BATCH_SIZE = 200


def run_with_temporary_output(function: Callable[[Path], Any]) -> Any:
    """Call `function` with a path that does not exist yet, and delete what it writes there."""
    with tempfile.TemporaryDirectory() as directory:
        return function(Path(directory) / "output")


def benchmark_clustering() -> Results:
    fastjet_definition = fastjet.JetDefinition(fastjet.cambridge_algorithm, MAX_FASTJET_RADIUS)
    for sample, jet_count in (("default", 64), ("default", 20_000), ("large", 16), ("large", 1024)):
        reco = Jagged.from_awkward(load_sample(sample)[:jet_count]["reco"], use_float64_momenta(RECO_DTYPES))
        constituents = reco.filter(get_leaf_mask(reco))
        columns = {name: constituents[column] for name, column in zip(FASTJET_P4, P4, strict=True)}
        p4 = Jagged(constituents.offsets, columns).to_awkward()
        seconds = measure_seconds(
            partial(build_reco_trees, constituents, 0.0),
            partial(fastjet.ClusterSequence, p4, fastjet_definition),
            repeats=7,
        )
        description = f"reco trees of {len(reco)} {sample} jets, against fastjet's clustering alone"
        yield Result(description, "jets/s", len(reco) / seconds, 0.5)


def ensure_delphes_file(event_count: int) -> Path:
    path = WORK_DIRECTORY / f"bb-{event_count}.root"
    if not path.exists():
        with tempfile.TemporaryDirectory() as directory:
            settings = add_seed_settings([*BEAMS, *PROCESSES["bb"].settings], np.random.default_rng(0))
            shutil.move(Delphes().run(settings, event_count, 1, Path(directory)), path)
    return path


def read_delphes_branches(path: Path) -> None:
    candidate_fields = (*CANDIDATE_BRANCHES.values(), *TRACK_BRANCHES.values(), "Particles")
    names = {"Event.Number", "Event.Weight"}
    names |= {f"Particle.{field}" for field in PARTICLE_BRANCHES.values()}
    names |= {f"ParticleFlowCandidate.{field}" for field in candidate_fields}
    with uproot.open(path) as file:
        for branch in file["Delphes"].values(recursive=True):
            if branch.name in names:
                branch.array()


def benchmark_conversion() -> Results:
    for event_count in (100, 2000):
        path = ensure_delphes_file(event_count)
        convert = partial(convert_files, path, definition=JetDefinition(), options=ReadOptions(), workers=1)
        seconds = measure_seconds(
            partial(run_with_temporary_output, convert), partial(read_delphes_branches, path), repeats=3
        )
        description = f"convert, {event_count} Delphes events, against uproot reading the same branches"
        yield Result(description, "events/s", event_count / seconds, 0.5)


def generate_pythia_events(process: str, event_count: int) -> None:
    rng = np.random.default_rng([0, 0, *process.encode()])  # the events that `simulate_shards` generates
    pythia = EventGenerator(add_seed_settings([*BEAMS, *PROCESSES[process].settings], rng)).pythia
    for start in range(0, event_count, PYTHIA_BATCH_SIZE):
        pythia.nextBatch(min(PYTHIA_BATCH_SIZE, event_count - start))


def benchmark_simulation() -> Results:
    for process, jet_count, definition in (("bb", 1500, JetDefinition()), ("top", 800, JetDefinition(1.0, 400))):
        simulation = Simulation(jet_count, (process,), seed=0)
        simulate = partial(
            run_with_temporary_output, partial(simulate_shards, simulation=simulation, definition=definition, workers=1)
        )
        event_count = sum(count for key, count in simulate().items() if key.startswith("events"))
        seconds = measure_seconds(simulate, partial(generate_pythia_events, process, event_count), repeats=2)
        yield Result(f"simulate, {process}, against Pythia's nextBatch alone", "events/s", event_count / seconds, 0.8)


def benchmark_commands() -> Results:
    """The rate of `jettok train`, without its startup."""
    directory = ensure_shards("default")
    results = run_with_temporary_output(
        partial(train, directory, recipe=Recipe(), budget=Budget(steps=30), log=lambda message: None)
    )
    yield Result("jettok train, default jets, with its Muon optimiser", "jets/s", [results["jets_per_second"]], None)


def run_command(*arguments: Any) -> None:
    subprocess.run([sys.executable, "-m", "jettok", *arguments], check=True, capture_output=True)


def benchmark_startup() -> Results:
    convert = partial(run_command, "convert", ensure_delphes_file(10), "--out")
    help_seconds, convert_seconds = measure_seconds(
        partial(run_command, "--help"), partial(run_with_temporary_output, convert), repeats=3
    )
    yield Result("jettok --help", "s", [help_seconds], 0.5, lower_is_better=True)
    yield Result("jettok convert of ten events", "s", [convert_seconds], 5, lower_is_better=True)
