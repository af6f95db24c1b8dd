"""The table of input formats, and the detection of a file's format from its content.

To add a format, write a module with a `Reader` subclass (a `RootReader` for a ROOT tree) and add a row to `FORMATS`.
"""

from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name

from jettok.errors import BadFileError
from jettok.readers.base import Reader, ReadOptions, format_path, get_first_line
from jettok.readers.paths import Paths, find_files

__all__ = ["FORMATS", "Format", "Paths", "find_files", "open_reader"]

ROOT_SIGNATURE = b"root\0"
HEADER_SIZE = 2**16  # bytes in which a signature is searched


@dataclass(frozen=True)
class Format:
    """One row of `FORMATS`.

    Args:
        name: The name in error messages.
        signature: The bytes at the start of the file.
        reader: "module:name" of a callable that takes `(path, options)` and returns a `Reader`. The module is imported
            only when a file has the signature. All ROOT formats share one signature and name a `RootReader` subclass.
        is_text: Whether the file may be compressed, and the signature may be anywhere in its first `HEADER_SIZE` bytes.
        unsupported_reason: For a format without a reader, the error message.
    """

    name: str
    signature: bytes
    reader: str = ""
    is_text: bool = False
    unsupported_reason: str = ""


# The first matching row is used.
FORMATS = (
    Format("JetClass ROOT", ROOT_SIGNATURE, "jettok.readers.jetclass:JetClassReader"),
    Format("Delphes", ROOT_SIGNATURE, "jettok.readers.delphes:DelphesReader"),
    Format("NanoAOD", ROOT_SIGNATURE, "jettok.readers.nanoaod:NanoAODReader"),
    Format("EDM4hep", ROOT_SIGNATURE, "jettok.readers.edm4hep:EDM4hepReader"),
    Format("HepMC3 ROOT", ROOT_SIGNATURE, "jettok.readers.hepmc_root:HepMCRootReader"),
    Format("JetClass Parquet", b"PAR1", "jettok.readers.jetclass:JetClassParquetReader"),
    Format(".npy", b"\x93NUMPY", "jettok.readers.arrays:ArrayReader"),
    Format(".npz", b"PK\x03\x04", "jettok.readers.arrays:ArrayReader"),
    Format("HDF5", b"\x89HDF", "jettok.readers.arrays:ArrayReader"),
    Format("HepMC text", b"START_EVENT_LISTING", "jettok.readers.hepmc_text:HepMCTextReader", is_text=True),
    Format(
        "HepMC protobuf",
        b"hmpb",
        unsupported_reason="HepMC3's protobuf encoding is not supported; convert the file to HepMC3 text (Asciiv3)",
    ),
    Format(
        "Les Houches",
        b"<LesHouchesEvents",
        is_text=True,
        unsupported_reason="Les Houches events have no hadrons yet; shower them with `jettok simulate --lhe`",
    ),
)


def open_reader(path: Path, options: ReadOptions) -> Reader:
    """Create the reader for the format of the file at `path`.

    Raises:
        BadFileError: If the format is unknown or unsupported, or the file is damaged.
    """
    file_format = detect_format(path)
    if file_format.unsupported_reason:
        raise BadFileError(f"{format_path(path)}: {file_format.unsupported_reason}")
    if file_format.signature != ROOT_SIGNATURE:
        return resolve_name(file_format.reader)(path, options)

    from jettok.readers.root import open_root_reader

    reader_classes = {row.name: resolve_name(row.reader) for row in FORMATS if row.signature == ROOT_SIGNATURE}
    return open_root_reader(path, options, reader_classes)


def detect_format(path: Path) -> Format:
    """Return the first row of `FORMATS` whose signature the file at `path` has."""
    try:
        with path.open("rb") as stream:
            header = stream.read(HEADER_SIZE)
    except OSError as error:
        raise BadFileError(f"{format_path(path)}: cannot read the file ({error.strerror})") from error
    if not header:
        raise BadFileError(f"{format_path(path)}: the file is empty")
    for row in FORMATS:
        if not row.is_text and header.startswith(row.signature):
            return row
    text_header = _read_text_header(path)
    for row in FORMATS:
        if row.is_text and row.signature in text_header:
            return row
    supported_names = ", ".join(row.name for row in FORMATS if row.reader)
    raise BadFileError(f"{format_path(path)}: not a format that jettok reads ({supported_names})")


def _read_text_header(path: Path) -> bytes:
    from jettok.readers.text import open_text

    try:
        with open_text(path) as stream:
            return stream.read(HEADER_SIZE)
    except (OSError, EOFError) as error:
        raise BadFileError(f"{format_path(path)}: cut off or damaged at its start: {get_first_line(error)}") from error
