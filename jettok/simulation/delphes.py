"""Runs an installation of Delphes, which includes its own Pythia. Delphes is GPL, and stays a separate program."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterable
from importlib.resources import files
from pathlib import Path

import uproot

from jettok.errors import JettokError
from jettok.simulation.messages import summarize_errors

PROGRAM = "DelphesPythia8"
# The program's working directory holds these files. Their names are relative, because Pythia ends a path at a space.
FILE_PREFIX = "jettok-"
CARD_FILE = f"{FILE_PREFIX}card.tcl"
SETTINGS_FILE = f"{FILE_PREFIX}pythia.cmnd"
LHE_FILE = f"{FILE_PREFIX}events.lhe"
OUTPUT_FILE = f"{FILE_PREFIX}events.root"
LOG_FILE = f"{FILE_PREFIX}output.log"
RELATIVE_PATH_ROOT = re.compile(r"(?<![^\s=:,{])(?:\./)?(\w[^\s=:,{}/]{0,200})")  # the first component of a path
MAX_MESSAGE_LENGTH = 300


class Delphes:
    """The `DelphesPythia8` on the PATH, with the card at the path `card` or else the reference card."""

    def __init__(self, card: str | None = None) -> None:
        program = shutil.which(PROGRAM)
        if program is None:
            raise JettokError(f"{PROGRAM} is not on the PATH; `micromamba install -c conda-forge delphes` provides it")
        self.program = Path(program).resolve()
        self.installation = self.program.parents[1]
        self.card = Path(card or str(files("jettok.simulation").joinpath("reference.tcl"))).resolve()
        self.card_text = self.card.read_text("utf-8-sig", "replace")
        self.user_directory = Path.cwd()

    def _link_referenced_files(self, settings_text: str, directory: Path) -> None:
        """Link the cards that a card may source by name, and the files that settings name by relative paths."""
        # A source build keeps its cards beside the program, and conda one level above it.
        card_directories = (self.card.parent, self.program.parent / "cards", self.installation / "cards")
        targets = [path for card_directory in card_directories for path in card_directory.glob("*")]
        targets += [self.user_directory / name for name in RELATIVE_PATH_ROOT.findall(settings_text)]
        for target in targets:
            link = directory / target.name
            if os.path.lexists(target) and not os.path.lexists(link) and not link.name.startswith(FILE_PREFIX):
                link.symlink_to(target)

    def _create_environment(self) -> dict[str, str]:
        # conda sets PYTHIA8DATA only while its environment is active.
        pythia_data = self.installation / "share" / "Pythia8" / "xmldoc"
        return os.environ | ({"PYTHIA8DATA": str(pythia_data)} if pythia_data.is_dir() else {})

    def run(
        self, settings: Iterable[str], num_events: int, seed: int, directory: Path, lhe_content: bytes | None = None
    ) -> Path:
        """Generate and simulate events, and return the path of the ROOT file.

        Args:
            settings: For Pythia, including its seed.
            num_events: The number of attempts.
            seed: For the detector simulation.
            directory: An empty working directory, which receives the ROOT file.
            lhe_content: A Les Houches file to shower.
        """
        # By default the program stops after ten failed events, and reports success.
        lines = [*settings, f"Main:numberOfEvents = {num_events}", f"Main:timesAllowErrors = {num_events}"]
        if lhe_content is not None:
            (directory / LHE_FILE).write_bytes(lhe_content)
            lines += ["Beams:frameType = 4", f"Beams:LHEF = {LHE_FILE}"]
        settings_text = "\n".join(lines)
        self._link_referenced_files(settings_text, directory)
        (directory / SETTINGS_FILE).write_text(f"{settings_text}\n", "utf-8")
        (directory / CARD_FILE).write_text(f"{self.card_text}\nset RandomSeed {seed}\n", "utf-8")
        with (directory / LOG_FILE).open("wb") as log_file:
            exit_code = subprocess.call(
                [self.program, CARD_FILE, SETTINGS_FILE, OUTPUT_FILE],
                cwd=directory,
                env=self._create_environment(),
                stdin=subprocess.DEVNULL,
                stdout=log_file,
                stderr=subprocess.STDOUT,
            )
        if exit_code < 0:
            raise OSError(f"{PROGRAM} was terminated by signal {-exit_code}; the same command resumes")
        if exit_code:
            log_lines = _read_log(directory).splitlines()
            error_lines = [line for line in log_lines if "error" in line.lower() or "Abort" in line]
            reason = (error_lines or log_lines or ["no message"])[-1].strip()
            raise JettokError(f"{PROGRAM} failed with {self.card.name}: {reason[-MAX_MESSAGE_LENGTH:]}")
        return directory / OUTPUT_FILE


def count_events(path: Path) -> int:
    """The number of events in a file that `Delphes.run` returned."""
    with path.open("rb") as stream, uproot.open(stream) as root_file:
        return root_file["Delphes"].num_entries


def _read_log(directory: Path) -> str:
    return (directory / LOG_FILE).read_text("utf-8", "replace")


def read_pythia_errors(directory: Path) -> str:
    """The errors that Pythia reported during `Delphes.run` in `directory`."""
    return summarize_errors(_read_log(directory))
