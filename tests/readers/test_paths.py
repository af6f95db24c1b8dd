import os
from pathlib import Path

import pytest

from jettok.errors import BadFileError, JettokError
from jettok.readers.paths import find_files


@pytest.fixture(autouse=True)
def input_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("input/a.root", "input/sub/b.root", "input/.hidden/c.root", "input/z.root", "other/d.root"):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).touch()


def find_names(paths):
    return [str(path) for path in find_files(paths)]


def test_files_are_in_argument_order_and_listed_once():
    assert find_names(["input/z.root", "input", "input/*.root"]) == ["input/z.root", "input/a.root", "input/sub/b.root"]


@pytest.mark.parametrize("argument", ["input", "input/**", "input/**/*.root", "inp*/**/*.root"])
def test_linked_directories_are_followed_once_and_cycles_end(argument):
    Path("input/linked").symlink_to("../other")
    Path("input/linked_again").symlink_to("../other")
    Path("input/sub/cycle").symlink_to("..")
    Path("input/sub/second_cycle").symlink_to(".")
    assert find_names(argument) == ["input/a.root", "input/linked/d.root", "input/sub/b.root", "input/z.root"]


@pytest.mark.parametrize("target", ["missing.root", "link.root"])
@pytest.mark.parametrize("argument", ["input", "input/sub/link.root", "input/*/*.root"])
def test_dangling_link_is_refused(argument, target):
    Path("input/sub/link.root").symlink_to(target)
    with pytest.raises(BadFileError, match=f"input/sub/link.root: dangling symbolic link to {target}"):
        find_files(argument)


def test_link_to_a_parent_of_the_input_is_refused():
    Path("input/parent").symlink_to("..")
    with pytest.raises(BadFileError, match=r"input/parent: symbolic link to .* contains the input directory input"):
        find_files("input")


@pytest.mark.parametrize(
    ("paths", "message"),
    [
        ("missing*", r"missing\*: no such file"),
        (os.fsdecode(b"caf\xe9"), r"caf\\xe9: no such file"),
        ([], r"paths is \[\]"),
        (5, "paths must be .* got 5"),
        (["input", None], "paths must be .* got None"),
        ("", "paths must be .* got ''"),
    ],
)
def test_invalid_paths_are_named(paths, message):
    with pytest.raises(JettokError, match=message):
        find_files(paths)
