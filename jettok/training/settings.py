"""The settings of `jettok train`. Importing this is cheap, so that the command line can show their defaults."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from types import NoneType
from typing import Any

from jettok.arguments import require_choice, require_type
from jettok.errors import JettokError
from jettok.task_name import TaskName

DEFAULT_MINUTES = 10.0
DEFAULT_LEARNING_RATE = 6e-3
BACKBONE_LEARNING_RATE = 3e-3
FINE_TUNING_LEARNING_RATE = 1e-3
MAX_SEED = 2**32 - 1
CLASS_COLUMNS = ("label", "flavour")
SET_BY_INIT = ("config", "scheme", "bins", "order")


def _validate_fields(settings: Any, **expected_types: tuple[Any, ...]) -> None:
    """Check each field's type, and convert numpy numbers and paths to the built-in types that JSON can store."""
    for name, types in expected_types.items():
        value = getattr(settings, name)
        require_type(name, value, *types)
        if isinstance(value, os.PathLike):
            value = os.fspath(value)
        elif isinstance(value, Real) and not isinstance(value, bool):
            value = int(value) if isinstance(value, Integral) else float(value)
        object.__setattr__(settings, name, value)


def _parse_names(settings: Any, name: str) -> None:
    """Convert a field that lists names, in a sequence or with commas, to a tuple of distinct names or None."""
    value = getattr(settings, name)
    texts = [value] if isinstance(value, str) else [] if value is None else value
    if not isinstance(texts, list | tuple) or not all(isinstance(text, str) for text in texts):
        raise JettokError(f"{name} must be a list of names, or a string with commas between them, not {value!r}")
    names = (part.strip() for text in texts for part in text.split(","))
    object.__setattr__(settings, name, tuple(dict.fromkeys(filter(None, names))) or None)


def _require_positive(settings: Any, *names: str) -> None:
    for name in names:
        value = getattr(settings, name)
        if value is not None and not 0 < value < math.inf:
            raise JettokError(f"{name} must be positive and finite, not {value}")


@dataclass(frozen=True)
class Recipe:
    """What determines a trained model, apart from the data and the budget. A run resumes only with the same recipe.

    Args:
        config: "tiny", "small", "base", "large", "xl" or a JSON file.
        scheme, bins, order: The arguments of `JetTokenizer`.
        init: A checkpoint to start from, or "shipped". It keeps its own size and tokens.
        batch_tokens: The number of target tokens in a step.
        packer: "streaming", "shortest-first" or "longest-first".
        learning_rate: The peak rate. The default depends on `init`.
        seed: For the initial weights, the data order and the augmentation.
        task: "translate", "pretrain" or "classify".
        classes: The column to classify by: "label" or "flavour". The default is "label" if the jets have one.
        weights: Count jets with their event weights. If False, every jet counts once.
        cut: Train on the jets that pass this expression, such as "pt > 30 and abs(eta) < 2.4".
        max_events: Train on this many events of each input file or simulated process: the first that have a jet.
        balance_classes: Give every class the same total weight. A translator's classes are the flavours.
        reweight: Variables, such as ["pt", "eta"], in which all classes get the same distribution.
        features: Fields of the reco nodes or of the jets that become further inputs, beside those that `init` has.
    """

    config: str = "small"
    scheme: str = "compact"
    bins: int | None = None
    order: str = "pt"
    init: str | None = None
    batch_tokens: int = 4096
    packer: str = "streaming"
    learning_rate: float | None = None
    seed: int = 0
    task: str = TaskName.TRANSLATE.value
    classes: str | None = None
    weights: bool = True
    cut: str | None = None
    max_events: int | None = None
    balance_classes: bool = False
    reweight: Sequence[str] | None = None
    features: Sequence[str] | None = None

    def __post_init__(self) -> None:
        _validate_fields(
            self,
            config=(str, os.PathLike),
            scheme=(str,),
            bins=(Integral, NoneType),
            order=(str,),
            init=(str, os.PathLike, NoneType),
            batch_tokens=(Integral,),
            packer=(str,),
            learning_rate=(Real, NoneType),
            seed=(Integral,),
            weights=(bool,),
            cut=(str, NoneType),
            max_events=(Integral, NoneType),
            balance_classes=(bool,),
        )
        _parse_names(self, "reweight")
        _parse_names(self, "features")
        _require_positive(self, "batch_tokens", "learning_rate", "max_events")
        if not 0 <= self.seed <= MAX_SEED:
            raise JettokError(f"seed must be from 0 to {MAX_SEED}, not {self.seed}")
        require_choice("task", self.task, list(TaskName))
        if self.classes is not None:
            require_choice("classes", self.classes, CLASS_COLUMNS)
            if self.task != TaskName.CLASSIFY:
                raise JettokError(f"--classes {self.classes} goes with --task classify, not --task {self.task}")
        if self.task == TaskName.PRETRAIN and (self.balance_classes or self.reweight):
            raise JettokError("--balance-classes and --reweight compare classes, and --task pretrain has none")
        for name in SET_BY_INIT:
            if self.init and getattr(self, name) != getattr(Recipe, name):
                raise JettokError(f"a model from --init keeps its own {name}: leave out --{name} {getattr(self, name)}")

    def get_learning_rate(self, init_task: str | None) -> float:
        """`init_task` is what `init` was trained for. A pre-trained backbone must change more than a translator."""
        if self.learning_rate:
            return self.learning_rate
        if init_task is None:
            return DEFAULT_LEARNING_RATE
        return (
            BACKBONE_LEARNING_RATE
            if init_task == TaskName.PRETRAIN and self.task != init_task
            else FINE_TUNING_LEARNING_RATE
        )


@dataclass(frozen=True)
class Budget:
    """Training ends at the first limit that it reaches. A run may resume with a larger budget.

    Args:
        minutes: The limit on training time. Without `steps`, the default is 10.
        steps: The limit on optimizer steps, which makes a run reproducible.
        save_minutes: The time between checkpoints.
    """

    minutes: float | None = None
    steps: int | None = None
    save_minutes: float = 5.0

    def __post_init__(self) -> None:
        _validate_fields(self, minutes=(Real, NoneType), steps=(Integral, NoneType), save_minutes=(Real,))
        _require_positive(self, "minutes", "steps")
        if not self.save_minutes >= 0:
            raise JettokError(f"save_minutes must be 0 or more, not {self.save_minutes}")
        if self.minutes is None and self.steps is None:
            object.__setattr__(self, "minutes", DEFAULT_MINUTES)
