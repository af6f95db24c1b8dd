"""The table of token schemes, and the functions that create and load their definitions."""

import csv
import json
from functools import lru_cache
from typing import Any

from jettok.arguments import describe_value, require_choice, require_integer
from jettok.errors import JettokError
from jettok.physics.species import read_builtin_table
from jettok.tokenization.compact import CompactScheme
from jettok.tokenization.feature_field import MAX_FEATURES
from jettok.tokenization.scheme import SPARE_TOKEN_COUNT, TOKEN_FORMAT, Scheme
from jettok.tokenization.verbose import VerboseScheme

SCHEMES: dict[str, type[Scheme]] = {"compact": CompactScheme, "verbose": VerboseScheme}
ORDERS = ("pt", "energy")
MAX_BINS = 4096


def define_scheme(scheme: str = "compact", bins: int | None = None, order: str = "pt") -> dict[str, Any]:
    """A definition in the current format. `JetTokenizer` describes the arguments."""
    require_choice("scheme", scheme, SCHEMES)
    require_choice("order", order, ORDERS)
    if bins is not None:
        bins = require_integer("bins", bins, minimum=2, maximum=MAX_BINS)
    return {
        "format": TOKEN_FORMAT,
        "scheme": scheme,
        "order": order,
        "conditions": list(SCHEMES[scheme].default_conditions),
        "bins": SCHEMES[scheme].define_binnings(bins),
        "species": read_builtin_table(),
    }


def _validate_settings(definition: Any) -> None:
    if not isinstance(definition, dict):
        raise JettokError(f"a token definition must be a JSON object, not {describe_value(definition)}")
    token_format = require_integer("format", definition["format"], minimum=1)
    if token_format > TOKEN_FORMAT:
        raise JettokError(f"token format {token_format} is newer than the supported {TOKEN_FORMAT}; upgrade jettok")
    require_choice("scheme", definition["scheme"], SCHEMES)
    require_choice("order", definition["order"], ORDERS)
    conditions = definition["conditions"] if token_format > 1 else []
    if not (
        isinstance(conditions, list)
        and len(conditions) <= SPARE_TOKEN_COUNT
        and all(isinstance(name, str) for name in conditions)
    ):
        raise JettokError(
            f"conditions must be a list of at most {SPARE_TOKEN_COUNT} names, not {describe_value(conditions)}"
        )
    if (feature_count := len(definition.get("features", []))) > MAX_FEATURES:
        raise JettokError(f"a tokenizer can have at most {MAX_FEATURES} features, not {feature_count}")
    for key in ("features", "resonances"):
        if definition.get(key) and definition["scheme"] != "compact":
            raise JettokError(f"{key} need the compact scheme, not {definition['scheme']!r}")


@lru_cache(maxsize=16)
def build_scheme(definition_text: str) -> Scheme:
    """The scheme of a definition in JSON. Equal texts share one instance."""
    try:
        definition = json.loads(definition_text)
        _validate_settings(definition)
        return SCHEMES[definition["scheme"]](definition)
    except JettokError:
        raise
    except KeyError as error:
        raise JettokError(f"invalid token definition: the entry {error} is missing or unknown") from error
    except (ArithmeticError, AttributeError, IndexError, TypeError, ValueError, csv.Error) as error:
        raise JettokError(f"invalid token definition: {error}") from error
