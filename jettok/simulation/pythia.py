"""Pythia 8 events, in batches."""

import os
import tempfile
from collections.abc import Iterable
from functools import partial
from pathlib import Path

import awkward as ak
import numpy as np
import pythia8mc

from jettok.errors import JettokError
from jettok.jagged import Jagged
from jettok.simulation.messages import capture_output, summarize_errors

MAX_SEED = 900_000_000  # Pythia's limit; 0 would seed from the clock
PYTHIA_BEAM_STATUS = -12
PYTHIA_DECAY_STATUSES = range(91, 95)  # of decay products


def add_seed_settings(settings: Iterable[str], rng: np.random.Generator) -> list[str]:
    return [
        "Print:quiet = on",
        "SLHA:verbose = 0",
        *settings,
        "Random:setSeed = on",
        f"Random:seed = {rng.integers(1, MAX_SEED)}",
    ]


def apply_setting(pythia: pythia8mc.Pythia, setting: str) -> None:
    """Pass one line to Pythia's `readString`, or the text of a settings file to its `readFile`."""
    if "\n" not in setting:
        if not pythia.readString(setting, False):
            raise JettokError(f"Pythia does not accept the setting {setting!r}")
        return
    with tempfile.NamedTemporaryFile(suffix=".cmnd") as file:
        file.write(setting.encode())
        file.flush()
        is_accepted, output = capture_output(partial(pythia.readFile, os.fsencode(file.name)))
    if not is_accepted:
        raise JettokError(f"Pythia does not accept these settings: {' '.join(output.split())[:500]}")


def create_pythia(settings: Iterable[str] = ()) -> pythia8mc.Pythia:
    """Create a configured instance, which is not yet initialized."""
    # The variable may name the data files of another Pythia version, as in conda's Delphes environment.
    os.unsetenv("PYTHIA8DATA")  # os.environ keeps the value
    pythia = pythia8mc.Pythia("", False)
    if "PYTHIA8DATA" in os.environ:
        os.putenv("PYTHIA8DATA", os.environ["PYTHIA8DATA"])
    for setting in settings:
        apply_setting(pythia, setting)
    return pythia


def _convert_records(records: ak.Array) -> Jagged:
    """Pythia's event records as `PARTICLE_FIELDS`."""
    entries = ak.flatten(records)
    particles = Jagged.from_counts(ak.to_numpy(ak.num(records)), {"pid": ak.to_numpy(entries["id"])})
    status, daughter, mother = (ak.to_numpy(entries[name]) for name in ("status", "daughter1", "mother1"))
    # As in Pythia's HepMC output, the status of the first daughter tells whether a particle has decayed.
    daughter_status = np.abs(status[daughter + particles.offsets[particles.row]])
    is_decayed = (daughter > 0) & np.isin(daughter_status, PYTHIA_DECAY_STATUSES)
    columns = {
        "status": np.select([status > 0, status == PYTHIA_BEAM_STATUS, is_decayed], [1, 4, 2], -status),
        "mother": np.where(mother > 0, mother, -1),  # entry 0 represents the whole event
    }
    for name, field in (("px", "px"), ("py", "py"), ("pz", "pz"), ("energy", "e")):
        columns[name] = ak.to_numpy(entries["p"][field])
    for name in "xyz":
        columns[name] = ak.to_numpy(ak.fill_none(entries["vProd"][f"p{name}"], 0.0))
    return particles.replace(**columns)


class EventGenerator:
    """An initialized Pythia instance. It showers the events in the file `lhe_path`, if there is one."""

    def __init__(self, settings: Iterable[str], lhe_path: Path | None = None) -> None:
        self.pythia = create_pythia(settings)
        if lhe_path:
            self.pythia.settings.mode("Beams:frameType", 4)
            self.pythia.settings.word("Beams:LHEF", os.fsencode(lhe_path))  # readString would stop at a space
        if not self.pythia.init():
            hint = "" if lhe_path else ". Is a process enabled, and possible within the cuts?"
            raise JettokError(f"Pythia could not start: {self._summarize_errors()}{hint}")

    def _summarize_errors(self) -> str:
        return summarize_errors(capture_output(self.pythia.logger.errorStatistics)[1])

    def generate_batch(self, size: int) -> tuple[Jagged, np.ndarray, np.ndarray]:
        """Attempt to generate `size` events. If all attempts fail, raise `JettokError`.

        Returns:
            For the successful attempts: the records with `PARTICLE_FIELDS`, the weights, and the attempts' indices.
        """
        batch = self.pythia.nextBatch(size, "none")
        indices = np.flatnonzero(~ak.to_numpy(ak.is_none(batch)))
        if not len(indices):
            raise JettokError(f"Pythia failed on {size} consecutive events: {self._summarize_errors()}")
        batch = ak.drop_none(batch, axis=0)
        return _convert_records(batch["prt"]), ak.to_numpy(batch["info", "weights"][:, 0]), indices
