"""What checkpoints need for the Auto classes: the model type, and a stub that loads them without `import jettok`."""

from importlib.resources import files
from pathlib import Path
from typing import Any

MODEL_TYPE = "jettok"
STUB_NAME = "jettok_auto"
STUB = '''"""Lets `trust_remote_code=True` load this checkpoint with the installed jettok. It defines nothing itself."""

try:
    from jettok import (  # noqa: F401
        JetTokenizer,
        JetTreeConfig,
        JetTreeForConditionalGeneration,
        JetTreeForSequenceClassification,
        JetTreeModel,
    )
except ImportError as error:
    raise ImportError("This checkpoint needs jettok: run `pip install .` in a clone of its repository.") from error
'''


def pretrained_path() -> str:
    """The directory of the checkpoint that comes with jettok, for `from_pretrained`."""
    return str(files("jettok.hub_configs").joinpath("pretrained"))


def write_stub(directory: str | Path) -> str:
    """Write the stub module into a checkpoint directory, and return its path."""
    path = Path(directory) / f"{STUB_NAME}.py"
    path.write_text(STUB)
    return str(path)


class InstalledCodeMixin:
    """Keeps transformers from copying jettok's source files into checkpoints that were loaded through the stub."""

    @classmethod
    def register_for_auto_class(cls, auto_class: Any = None) -> None:
        pass
