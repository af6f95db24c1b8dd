"""The mixtures of processes and detectors that the shipped models are pre-trained on."""

from dataclasses import dataclass, replace

from jettok.simulation.processes import BEAMS, DEFAULT_PROCESSES, LEPTON_BEAMS, PROCESSES

PROTON_DETECTOR_PROBABILITIES = {"cms": 0.52, "atlas": 0.175, "random": 0.25, "particle": 0.03, "fcc-ee": 0.025}
LEPTON_DETECTOR_PROBABILITIES = {"fcc-ee": 0.7, "random": 0.27, "particle": 0.03}
# A softer shower and another fragmentation function, so that the models do not rely on one generator's details.
SECOND_TUNE = (
    "TimeShower:alphaSvalue = 0.125",
    "SpaceShower:alphaSvalue = 0.127",
    "StringZ:rFactB = 1.0",
    "StringZ:aLund = 0.6",
)


@dataclass(frozen=True)
class Sample:
    """One Pythia configuration. Its events are used without their weights.

    Args:
        name: For progress messages.
        share: Its relative number of jets.
        settings: For Pythia.
        repetition_count: The number of detectors that simulate each event; higher where events are expensive.
        min_pts: The pT thresholds in GeV, one of which is drawn for each batch.
        radii: The jet radii, one of which is drawn for each batch.
        has_mpi: False for proton collisions without multiparton interactions.
        is_lepton_collision: Whether the beams are electrons and positrons.
        is_default_process: Whether `jettok simulate` generates this process and tune by default.
    """

    name: str
    share: float
    settings: tuple[str, ...]
    repetition_count: int
    min_pts: tuple[float, ...] = (15.0, 20.0, 20.0, 20.0)
    radii: tuple[float, ...] = (0.4,)
    has_mpi: bool = True
    is_lepton_collision: bool = False
    is_default_process: bool = False

    @property
    def detector_probabilities(self) -> dict[str, float]:
        return LEPTON_DETECTOR_PROBABILITIES if self.is_lepton_collision else PROTON_DETECTOR_PROBABILITIES


def _create_sample(process: str, share: float, *settings: str, suffix: str = "") -> Sample:
    is_lepton_collision = process.startswith("ee-")
    repetition_count = 1 if is_lepton_collision else 4
    return Sample(
        name=process + suffix,
        share=share,
        settings=(*BEAMS, *PROCESSES[process].settings, *settings),
        repetition_count=6 if "tautau" in process else repetition_count,  # Pythia's tau decays are slow
        is_lepton_collision=is_lepton_collision,
    )


def _split_by_mpi(samples: list[Sample], mpi_fraction: float) -> list[Sample]:
    """Generate part of each sample without multiparton interactions, which is several times faster."""
    with_mpi = [replace(sample, share=sample.share * mpi_fraction) for sample in samples]
    without_mpi = [
        replace(
            sample,
            name=f"{sample.name}, no MPI",
            share=sample.share * (1 - mpi_fraction),
            settings=(*sample.settings, "PartonLevel:MPI = off"),
            repetition_count=sample.repetition_count - 1,
            has_mpi=False,
        )
        for sample in samples
    ]
    return with_mpi + without_mpi


def _list_default_samples() -> list[Sample]:
    samples = [replace(_create_sample(process, 10), is_default_process=True) for process in DEFAULT_PROCESSES]
    return _split_by_mpi(samples, 0.58)


def _list_varied_samples() -> list[Sample]:
    samples = [_create_sample(process, 1.4, *SECOND_TUNE, suffix=", second tune") for process in DEFAULT_PROCESSES]
    samples.append(_create_sample("ttbar", 9))
    samples.append(_create_sample("qcd", 1, "PhaseSpace:pTHatMin = 20", suffix=", soft"))
    # With fewer prompt leptons, the model takes nearly half of them for leptonic tau decays.
    return [*_split_by_mpi(samples, 0.4), _create_sample("zll", 1.2)]


def _list_hard_samples() -> list[Sample]:
    shares = {"hard-qq": 3.8, "hard-cc": 3.2, "hard-bb": 3.8, "hard-gg": 2.6, "hard-tautau": 2}
    samples = [_create_sample(process, share) for process, share in shares.items()]
    samples = [*_split_by_mpi(samples, 0.35), _create_sample("hard-ll", 0.1)]
    # The threshold removes the soft initial-state radiation, which would outnumber the hard jets.
    return [replace(sample, min_pts=(50.0, 70.0, 100.0)) for sample in samples]


def _list_large_radius_samples() -> list[Sample]:
    shares = {"top": 0.8, "w": 0.4, "z": 0.35, "hbb": 0.65, "qcd": 0.8}
    samples = [_create_sample(process, share, "PhaseSpace:pTHatMin = 350") for process, share in shares.items()]
    return [replace(sample, min_pts=(250.0,), radii=(0.8, 1.0), repetition_count=4) for sample in samples]


def _list_lepton_collision_samples() -> list[Sample]:
    shares = {"ee-qq": 2.6, "ee-cc": 2, "ee-bb": 2.4, "ee-tautau": 2, "ee-ll": 0.06}
    samples = [_create_sample(process, share) for process, share in shares.items()]
    samples += [
        _create_sample(process, 0.3 * share, "Beams:eCM = 240", suffix=", 240 GeV") for process, share in shares.items()
    ]
    samples.append(_create_sample("ee-zh", 1.2))
    higgs_to_gluons = ("Beams:eCM = 125", "HiggsSM:ffbar2H = on", "25:onMode = off", "25:onIfAny = 21")
    samples.append(Sample("ee-gg", 1.2, (*LEPTON_BEAMS, *higgs_to_gluons), 1, is_lepton_collision=True))
    return samples


# The shares are percentages of "mixed".
FAMILIES = {
    "default": _list_default_samples(),
    "varied": _list_varied_samples(),
    "hard": _list_hard_samples(),
    "large": _list_large_radius_samples(),
    "ee": _list_lepton_collision_samples(),
}
FAMILIES["mixed"] = [sample for samples in FAMILIES.values() for sample in samples]


def assign_families(worker_count: int) -> list[str]:
    """The family of each worker. All run the full mixture, so that its shares do not depend on their speeds."""
    return ["mixed"] * worker_count
