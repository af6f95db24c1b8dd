"""The project's metadata agrees with its source."""

import ast
import re
import runpy
import sys
import tomllib
from functools import cache
from importlib import import_module
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

import jettok

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
EXTRAS = PROJECT["optional-dependencies"]


@cache
def parse_sources(directory):
    """Syntax that needs a Python newer than 3.12 raises a SyntaxError."""
    return [ast.parse(path.read_text(), path, feature_version=(3, 12)) for path in (ROOT / directory).rglob("*.py")]


def find_imported_libraries(*directories):
    modules = set()
    for node in (node for name in directories for tree in parse_sources(name) for node in ast.walk(tree)):
        if isinstance(node, ast.Import):
            modules.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            modules.add(node.module)
    return {module.partition(".")[0] for module in modules} - sys.stdlib_module_names - {"jettok"}


@pytest.mark.parametrize("directory", ["jettok", "modeling", "benchmarks", "examples", "scripts"])
def test_source_parses_as_python_3_12(directory):
    assert parse_sources(directory)


def test_every_imported_library_is_declared():
    requirements = [*PROJECT["dependencies"], *EXTRAS["dask"], *EXTRAS["flash"]]
    declared = {canonicalize_name(Requirement(text).name) for text in requirements}
    distributions = packages_distributions()
    undeclared = [
        module
        for module in find_imported_libraries("jettok", "modeling")
        if declared.isdisjoint(map(canonicalize_name, distributions.get(module, [module])))
    ]
    assert undeclared == []


def test_lower_bounds_are_the_locked_releases():
    lock = (ROOT / "requirements.lock").read_text()
    assert "://" not in lock
    locked_versions = dict(re.findall(r"^(\S+)==(\S+)", lock, re.MULTILINE))
    for requirement in map(Requirement, [*PROJECT["dependencies"], *EXTRAS["dask"]]):
        (lower_bound,) = (Version(spec.version) for spec in requirement.specifier if spec.operator == ">=")
        assert lower_bound.release == Version(locked_versions[requirement.name]).release[:2], requirement


def test_setup_refuses_python_3_15_with_advice(monkeypatch):
    python_version = (ROOT / ".python-version").read_text().strip()
    assert PROJECT["requires-python"] == f">={python_version},<3.15"
    import_module("setuptools")  # before the version is patched
    monkeypatch.setattr(sys, "version_info", (3, 15, 0))
    with pytest.raises(SystemExit, match=f"Install Python {python_version}"):
        runpy.run_path(str(ROOT / "setup.py"))


def test_citation_and_changelog_name_the_current_version():
    assert f"\nversion: {jettok.__version__}\n" in (ROOT / "CITATION.cff").read_text()
    assert re.findall(r"^## (.*)", (ROOT / "CHANGELOG.md").read_text(), re.MULTILINE)[0] == jettok.__version__
