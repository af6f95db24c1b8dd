"""The values of `--pythia`: single settings and settings files. Pythia parses both, and its state is then validated."""

import codecs
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import pythia8mc

from jettok.errors import JettokError
from jettok.simulation.pythia import apply_setting, create_pythia

# Every run of a sample starts a new Pythia instance, which would repeat the same events under these settings.
EVENT_FILE_SETTINGS = ("beams:lhef", "beams:lhefheader", "beams:nskiplhefatinit", "alpgen:file")
EXTERNAL_FRAME_TYPES = (4, 5)
PROBE_SETTING = "Main:spareMode1"  # unused by Pythia itself
BARE_COMMENT_DELIMITER = re.compile(r"^[ \t]*(?:/\*|\*/)$", re.MULTILINE)
TRAILING_COMMENT = re.compile(r"\s+[!#].*")
DIRECTORY_PREFIX = re.compile(r"[^\s=:,{]*/")


@dataclass(frozen=True)
class UserSettings:
    """Validated settings.

    Args:
        texts: For `create_pythia` and Delphes: each single setting, and the content of each file.
        effective_lines: The settings that took effect, one on each line and without comments.
    """

    texts: tuple[str, ...]
    effective_lines: tuple[str, ...]

    def get_portable_lines(self) -> list[str]:
        """`effective_lines` without the directories of any files that they name."""
        return [DIRECTORY_PREFIX.sub("", line) for line in self.effective_lines]


def _read_settings_file(path: Path) -> str:
    content = path.read_bytes()
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or b"\0" in content:
        raise JettokError("the file is encoded in UTF-16, or is binary; save it as UTF-8")
    text = re.sub(r"\r\n?", "\n", content.decode("utf-8-sig", "replace"))
    # Delphes receives all settings in one file, where an unterminated comment would hide those that follow.
    text += "\n*/\n" if "/*" in text else "\n"
    # Pythia 8.319 overlooks a comment delimiter that has no character after it on its line.
    return BARE_COMMENT_DELIMITER.sub(r"\g<0> ", text)


def _apply_and_record(pythia: pythia8mc.Pythia, text: str) -> list[str]:
    """Apply a setting or a file's text, and return the lines that Pythia recorded for it."""
    databases = (pythia.settings, pythia.particleData)
    start_indices = [len(database.getReadHistory()) for database in databases]
    apply_setting(pythia, text)
    if pythia.settings.unfinishedInput():
        raise JettokError("a list that starts with { has no closing }")
    histories = [database.getReadHistory()[start:] for database, start in zip(databases, start_indices, strict=True)]

    probe_value = pythia.mode(PROBE_SETTING) + 1
    pythia.readString(f"{PROBE_SETTING} = {probe_value}")
    if pythia.mode(PROBE_SETTING) != probe_value:
        raise JettokError("Pythia would ignore the settings after Main:subrun; remove it and keep one subrun")
    return [" ".join(line.split()) for history in histories for line in history]


def _validate_lines(pythia: pythia8mc.Pythia, lines: list[str]) -> None:
    for name in (line.split()[0] for line in lines if line):
        if name.lower().startswith("random:"):
            raise JettokError(f"remove {name} and use --seed: each run of a sample needs a different seed")
        if name.lower() in EVENT_FILE_SETTINGS:
            raise JettokError(f"remove {name} and pass the event file with --lhe, which showers each event once")
    if (frame_type := pythia.mode("Beams:frameType")) in EXTERNAL_FRAME_TYPES:
        raise JettokError(f"remove Beams:frameType = {frame_type} and Beams:LHEF, and pass the event file with --lhe")


def read_user_settings(values: Iterable[str], supports_matching: bool) -> UserSettings:
    """Read and validate the values of `--pythia`.

    Args:
        values: Each is a setting, or the path of a file if it contains no "=" or the file exists.
        supports_matching: Whether the program that will run Pythia implements `JetMatching:merge`.
    """
    values = tuple(values)
    if not values:
        return UserSettings((), ())
    pythia = create_pythia()
    texts = list[str]()
    effective_lines = list[str]()
    for value in values:
        is_file = "=" not in value or os.path.isfile(value)  # noqa: PTH113 (Path.is_file raises for long names on 3.12)
        try:
            text = _read_settings_file(Path(value)) if is_file else value.strip()
            lines = _apply_and_record(pythia, text)
            _validate_lines(pythia, lines)
        except JettokError as error:
            raise JettokError(f"--pythia {value!r}: {error}") from error
        texts.append(text)
        effective_lines += [TRAILING_COMMENT.sub("", line) for line in (lines if is_file else [text])]
    if pythia.flag("JetMatching:merge") and not supports_matching:
        raise JettokError(
            "JetMatching:merge needs --detector delphes: Pythia alone would ignore it and count jets twice"
        )
    return UserSettings(tuple(texts), tuple(effective_lines))
