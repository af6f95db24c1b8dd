"""The processes that `jettok simulate` offers, as Pythia settings, and the description of a sample."""

from dataclasses import dataclass

from jettok.errors import JettokError
from jettok.physics.resonances import HIGGS, TOP, W_BOSON, Z_BOSON
from jettok.simulation.profiles import resolve_detector

DELPHES = "delphes"  # the `detector` value that runs the external program
RESONANCES = (TOP, HIGGS, Z_BOSON, W_BOSON)  # the labels of boosted jets, by priority: a top jet also contains a W

BEAMS = ("Beams:eCM = 13000",)
LEPTON_BEAMS = ("Beams:idA = 11", "Beams:idB = -11", "PDF:lepton = off")
DIJET_CUT = "PhaseSpace:pTHatMin = 35"
BOOSTED_CUT = "PhaseSpace:pTHatMin = 450"
HARD_SPECTRUM = ("PhaseSpace:pTHatMax = 3300", "PhaseSpace:bias2Selection = on")
HARD_DIJET_SPECTRUM = (DIJET_CUT, *HARD_SPECTRUM, "PhaseSpace:bias2SelectionPow = 5.7")

QCD_CHANNELS = {
    "qq": ("HardQCD:gg2qqbar = on", "HardQCD:qqbar2qqbarNew = on", "HardQCD:nQuarkNew = 3"),
    "cc": ("HardQCD:hardccbar = on",),
    "bb": ("HardQCD:hardbbbar = on",),
    "gg": ("HardQCD:gg2gg = on", "HardQCD:qqbar2gg = on"),
}
TOP_PAIR = ("Top:gg2ttbar = on", "Top:qqbar2ttbar = on")
DRELL_YAN = ("WeakSingleBoson:ffbar2gmZ = on", "PhaseSpace:mHatMin = 60")
# Pythia can bias only 2 -> 2 processes, so this is Drell-Yan production in that form.
HARD_DRELL_YAN = (
    "WeakSingleBoson:ffbar2ffbar(s:gmZ) = on",
    "PhaseSpace:pTHatMin = 60",
    *HARD_SPECTRUM,
    "PhaseSpace:bias2SelectionPow = 4",
)
Z_POLE = (*LEPTON_BEAMS, "Beams:eCM = 91.2", "WeakSingleBoson:ffbar2gmZ = on")


def _restrict_decays(pid: int, products: str) -> tuple[str, str]:
    return f"{pid}:onMode = off", f"{pid}:onIfAny = {products}"


Z_DECAYS = {
    name: _restrict_decays(23, products)
    for name, products in {"qq": "1 2 3", "cc": "4", "bb": "5", "tautau": "15", "ll": "11 13"}.items()
}
HADRONIC_W = _restrict_decays(24, "1 2 3 4 5")
HADRONIC_Z = _restrict_decays(23, "1 2 3 4 5")
INVISIBLE_Z = _restrict_decays(23, "12 14 16")
HIGGS_TO_BB = ("25:onMode = off", "25:onIfMatch = 5 -5")


@dataclass(frozen=True)
class Process:
    """A named Pythia configuration.

    Args:
        settings: Applied after `BEAMS`.
        is_boosted: Whether its jets default to a large radius and a high pT, and get a resonance label.
        is_flattened: Whether its pT spectrum is biased on purpose. Its events get weight 1, because Pythia's weights
            would restore the steep spectrum.
    """

    settings: tuple[str, ...]
    is_boosted: bool = False
    is_flattened: bool = False


PROCESSES = {
    **{name: Process((*channels, DIJET_CUT)) for name, channels in QCD_CHANNELS.items()},
    "ztautau": Process((*DRELL_YAN, *Z_DECAYS["tautau"])),
    "zll": Process((*DRELL_YAN, *Z_DECAYS["ll"])),
    "ttbar": Process(TOP_PAIR),
    "top": Process((*TOP_PAIR, *HADRONIC_W, BOOSTED_CUT), is_boosted=True),
    "w": Process(("WeakDoubleBoson:ffbar2WW = on", *HADRONIC_W, BOOSTED_CUT), is_boosted=True),
    "z": Process(
        ("WeakDoubleBoson:ffbar2gmZgmZ = on", "WeakZ0:gmZmode = 2", *HADRONIC_Z, BOOSTED_CUT), is_boosted=True
    ),
    "hbb": Process(("HiggsSM:ffbar2HZ = on", *HIGGS_TO_BB, *INVISIBLE_Z, BOOSTED_CUT), is_boosted=True),
    "qcd": Process(("HardQCD:all = on", BOOSTED_CUT), is_boosted=True),
    **{
        f"hard-{name}": Process((*channels, *HARD_DIJET_SPECTRUM), is_flattened=True)
        for name, channels in QCD_CHANNELS.items()
    },
    **{f"hard-{name}": Process((*HARD_DRELL_YAN, *Z_DECAYS[name]), is_flattened=True) for name in ("tautau", "ll")},
    **{f"ee-{name}": Process((*Z_POLE, *decays)) for name, decays in Z_DECAYS.items()},
    "ee-zh": Process((*LEPTON_BEAMS, "Beams:eCM = 240", "HiggsSM:ffbar2HZ = on")),
    "custom": Process(()),  # only the user's settings
}
DEFAULT_PROCESSES = ("qq", "cc", "bb", "gg", "ztautau")


@dataclass(frozen=True)
class Simulation:
    """A sample to simulate. The field names are stored keys.

    Args:
        jets: The number of jets, divided evenly between the processes. With `lhe` it is a maximum, and None showers
            every event.
        processes: Keys of `PROCESSES`.
        seed: None, the command's default, stands for a new seed or that of an interrupted run; see `resolve_seed`.
        pythia: Settings and paths of settings files, applied in order after those of each process.
        lhe: The path of a Les Houches file to shower instead of the processes.
        detector: "delphes", one of `profiles.DETECTOR_NAMES` or their aliases, or the path of a JSON profile.
        card: The path of a Delphes card to use instead of the reference card.
        smear_tracks: Whether to smear the impact parameters of tracks to which a Delphes card gives no errors.
        resonances: Add the top, W, Z and Higgs to the truth trees.
    """

    jets: int | None = None
    processes: tuple[str, ...] = DEFAULT_PROCESSES
    seed: int | None = 0
    pythia: tuple[str, ...] = ()
    lhe: str | None = None
    detector: str = "builtin"
    card: str | None = None
    smear_tracks: bool = True
    resonances: bool = False

    def __post_init__(self) -> None:
        if unknown_names := [name for name in self.processes if name not in PROCESSES]:
            raise JettokError(f"unknown process {unknown_names[0]!r}; choose from {', '.join(PROCESSES)}")
        if self.jets is None and not self.lhe:
            raise JettokError("--jets is required without --lhe")
        if self.jets is not None and self.jets < 1:
            raise JettokError(f"--jets must be positive, got {self.jets}")
        if self.seed is not None and self.seed < 0:
            raise JettokError(f"--seed must not be negative, got {self.seed}")
        if self.detector != DELPHES:
            resolve_detector(self.detector)
            if self.card:
                raise JettokError(f"--card needs --detector delphes, got --detector {self.detector}")

    @property
    def has_label(self) -> bool:
        return not self.lhe and any(PROCESSES[name].is_boosted for name in self.processes)

    def get_default_jet_cuts(self) -> tuple[float, float]:
        """The default jet radius and minimum pT in GeV."""
        is_boosted = not self.lhe and all(PROCESSES[name].is_boosted for name in self.processes)
        return (1.0, 400.0) if is_boosted else (0.4, 20.0)
