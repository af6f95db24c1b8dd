"""Plans a simulated sample: its seed, its runs and the settings that are stored with it."""

import hashlib
import secrets
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from jettok.jets.definition import JetDefinition
from jettok.readers.base import format_path, split_range
from jettok.readers.lhe import LesHouchesFile
from jettok.simulation.delphes import Delphes
from jettok.simulation.processes import BEAMS, DELPHES, PROCESSES, Simulation
from jettok.simulation.profiles import describe_detector, resolve_detector
from jettok.simulation.user_settings import UserSettings, read_user_settings
from jettok.storage.manifest import Manifest, compute_sample_digest
from jettok.storage.simulation_runs import CHUNK_SIZE, SimulationRun
from jettok.storage.sources import Source

DRAWN_SEEDS = range(10**6, 2**32)  # above the small seeds that users choose by hand
# Starting Pythia costs as much as 100 jets, but small runs keep many cores busy.
TARGET_RUN_COUNT = 64
MIN_JETS_PER_RUN = 1500
MAX_JETS_PER_RUN = 20_000


def resolve_seed(simulation: Simulation, output_directory: Path) -> Simulation:
    """Return `simulation` with a seed: its own, else that of the sample in `output_directory`, else a new one."""
    if simulation.seed is not None:
        return simulation
    manifest = Manifest.read(output_directory)
    stored_seed = manifest.plan.get("simulate", {}).get("seed") if manifest else None
    return replace(simulation, seed=secrets.choice(DRAWN_SEEDS) if stored_seed is None else stored_seed)


def _read_user_settings(simulation: Simulation) -> UserSettings:
    return read_user_settings(simulation.pythia, supports_matching=simulation.detector == DELPHES)


def _get_base_name(path: str) -> str:
    return format_path(Path(Path(path).name))


def _identify_lhe_file(path: str) -> str:
    """Generators give all their files one name, so the identifier includes a digest of the content."""
    return f"lhe:{_get_base_name(path)}:{compute_sample_digest(Path(path))[:8]}"


def describe_simulation(simulation: Simulation) -> dict[str, Any]:
    """The settings to store. They are published with models, so files appear as base names and digests."""
    user_settings = _read_user_settings(simulation)
    description = asdict(simulation) | {"pythia": user_settings.get_portable_lines()}
    if tuple(description["pythia"]) != user_settings.effective_lines:
        description["pythia_sha256"] = hashlib.sha256(repr(user_settings.effective_lines).encode()).hexdigest()
    if simulation.detector != DELPHES:
        description["detector"] = describe_detector(simulation.detector)
    if not simulation.resonances:
        del description["resonances"]
    if simulation.lhe:
        description["processes"] = []
        description["lhe"] = _get_base_name(simulation.lhe)
        description["lhe_digest"] = compute_sample_digest(Path(simulation.lhe))
    if simulation.card:
        description["card"] = _get_base_name(simulation.card)
        description["card_sha256"] = hashlib.sha256(Path(simulation.card).read_bytes()).hexdigest()
    else:
        del description["smear_tracks"]  # only a user's card can lack impact-parameter errors
    return description


def _split_jets_into_runs(jet_count: int, processes: tuple[str, ...]) -> list[tuple[str, int]]:
    """The process and the number of jets of each run. The processes alternate."""
    max_run_size = int(np.clip(jet_count // TARGET_RUN_COUNT, MIN_JETS_PER_RUN, MAX_JETS_PER_RUN))
    runs = sorted(
        (round_index, process_index, len(jet_indices))
        for process_index in range(len(processes))
        for round_index, jet_indices in enumerate(
            split_range(range(process_index, jet_count, len(processes)), max_run_size)
        )
    )
    return [(processes[process_index], run_size) for _, process_index, run_size in runs]


def plan_runs(simulation: Simulation, definition: JetDefinition) -> list[Source]:
    """Divide a sample into runs, independently of the number of workers. Call `resolve_seed` first."""
    seed = simulation.seed
    if seed is None:
        raise ValueError("simulation.seed is None: call resolve_seed first")
    user_settings = _read_user_settings(simulation).texts
    detector = Delphes(simulation.card) if simulation.detector == DELPHES else resolve_detector(simulation.detector)
    create_run = partial(SimulationRun, simulation, seed, definition, detector)
    if simulation.lhe:
        lhe = LesHouchesFile(Path(simulation.lhe), CHUNK_SIZE)
        file_name = _identify_lhe_file(simulation.lhe)
        entries = range(lhe.event_count)
        run_size = len(entries) if simulation.jets else CHUNK_SIZE  # the number of events that --jets needs is unknown
        return [
            create_run(
                user_settings, file_name, index, simulation.jets, lhe=lhe, lhe_entries=entries[start:][:run_size]
            )
            for index, start in enumerate(entries[::run_size])
        ]
    return [
        create_run(
            (*BEAMS, *PROCESSES[process].settings, *user_settings),
            f"pythia:{process}:seed={seed}",
            index,
            jet_count,
            process,
        )
        for index, (process, jet_count) in enumerate(_split_jets_into_runs(simulation.jets or 0, simulation.processes))
    ]
