"""What pyproject.toml cannot express: advice for a Python that is too new, and packages from three source roots."""

import sys

from setuptools import find_packages, setup

# pip builds the metadata before it checks requires-python, so this message comes first.
if sys.version_info >= (3, 15):
    sys.exit(
        f"error: jettok needs Python 3.14, got {sys.version.split()[0]}: fastjet and h5py have no wheels for it yet.\n"
        "Install Python 3.14 and run `python3.14 -m venv .venv && .venv/bin/pip install .`, or run `make demo`."
    )

packages = set(find_packages(include=["jettok", "jettok.*"]))
packages |= {f"jettok.{name}" for name in find_packages(include=["hub_configs", "modeling", "modeling.*"])}
setup(packages=sorted(packages))
