"""Print jettok/physics/species.csv from the particle data of the installed Pythia."""

from jettok.simulation.pythia import create_pythia

LEPTONS_AND_PHOTON = (11, 12, 13, 14, 15, 16, 22)
DEFAULT_RANGE_IN_WIDTHS = 50


def build_species_table() -> str:
    """Return CSV text with a row for each hadron, each lepton and the photon. Masses are in GeV, ctau in mm."""
    pythia = create_pythia()  # owns the particle data, so it must outlive the loop
    particle_data = pythia.particleData
    lines = ["pid,name,antiname,mass,min_mass,max_mass,ctau"]
    pid = 1
    while pid := particle_data.nextId(pid):
        if not particle_data.isHadron(pid) and pid not in LEPTONS_AND_PHOTON:
            continue
        mass = particle_data.m0(pid)
        min_mass = particle_data.mMin(pid)
        max_mass = particle_data.mMax(pid)
        if max_mass <= min_mass:  # Pythia sets no range: the mass is fixed, or its Breit-Wigner is not truncated.
            half_range = DEFAULT_RANGE_IN_WIDTHS * particle_data.mWidth(pid)
            min_mass = mass - half_range
            max_mass = mass + half_range
        name = particle_data.name(pid)
        antiname = particle_data.name(-pid) if particle_data.hasAnti(pid) else ""
        ctau = particle_data.tau0(pid)
        lines.append(f"{pid},{name},{antiname},{mass:.7g},{min_mass:.7g},{max_mass:.7g},{ctau:.4g}")
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    print(build_species_table(), end="")
