import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import jettok
from jettok.numba_cache import create_private_cache_directory


@pytest.fixture
def cache_path(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return tmp_path / f"jettok-numba-{os.getuid()}"


def test_cache_directory_is_private_and_reused(cache_path):
    assert create_private_cache_directory() == create_private_cache_directory() == cache_path
    assert cache_path.stat().st_mode & 0o777 == 0o700


@pytest.mark.parametrize("defect", ["world-writable", "symlink", "file", "other owner"])
def test_unsafe_cache_directory_is_not_used(cache_path, tmp_path, monkeypatch, defect):
    if defect == "world-writable":
        cache_path.mkdir()
        cache_path.chmod(0o777)
    elif defect == "symlink":
        (tmp_path / "target").mkdir(0o700)
        cache_path.symlink_to(tmp_path / "target")
    elif defect == "file":
        cache_path.touch(0o700)
    else:
        other_uid = os.getuid() + 1
        monkeypatch.setattr(os, "getuid", lambda: other_uid)
        cache_path = tmp_path / f"jettok-numba-{other_uid}"
        cache_path.mkdir(0o700)
    directory = create_private_cache_directory()
    assert directory.resolve() != cache_path.resolve()
    assert directory.stat().st_mode & 0o777 == 0o700


def test_compiled_function_runs_without_a_writable_installation_or_home(tmp_path):
    package = tmp_path / "site/jettok"
    ignored = shutil.ignore_patterns("__pycache__", "hub_configs", "modeling")
    shutil.copytree(Path(jettok.__file__).parent, package, ignore=ignored)
    # A file in place of a directory blocks writing even for root, which ignores permissions.
    for module in package.rglob("__init__.py"):
        module.with_name("__pycache__").touch()
    (tmp_path / "home").touch()
    (tmp_path / "tmp").mkdir()
    environment = {"HOME": tmp_path / "home", "TMPDIR": tmp_path / "tmp", "PYTHONPATH": package.parent}
    code = "import numpy, jettok.trees.traversal as module; print(module.find_preorder_ends(numpy.array([-1, 0, 0])))"
    output = subprocess.check_output([sys.executable, "-c", code], cwd=package.parent, env=environment, text=True)
    assert output == "[3 2 3]\n"
    assert list((tmp_path / "tmp").glob("jettok-numba-*/trees_*/*find_preorder_ends*.nbc"))
