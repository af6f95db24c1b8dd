import json
import pickle
from dataclasses import asdict, fields
from pathlib import Path

import numpy as np
import pytest

from jettok.errors import JettokError
from jettok.readers.base import OPTION_TYPES, ReadOptions, split_range


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("collection", 5),
        ("columns", ["pt", 2]),
        ("labels", 1.5),
        ("units", 1000),
        ("units", "keV"),
        ("detector", None),
        ("seed", "1"),
        ("seed", -1),
        ("seed", True),
        ("skip_bad", "no"),
        ("tree", ["signal"]),
        ("smear_tracks", 0),
        ("convention", "atlas"),
        ("jet_collection", ""),
        ("keep_branches", ("Jet_pt", 1)),
        ("features", "pt"),
        ("max_events", 0),
        ("cut", 30),
        ("colection", "Jet"),
    ],
)
def test_invalid_option_is_named_with_its_value(name, value):
    with pytest.raises(JettokError) as error:
        ReadOptions(**{name: value})
    assert name in str(error.value)
    assert repr(value) in str(error.value)


def test_unknown_detector_is_refused():
    with pytest.raises(JettokError, match="cmss"):
        ReadOptions(detector="cmss")


def test_equivalent_types_are_converted_to_json_types():
    options = ReadOptions(columns=("pt", "eta"), labels=Path("y.npy"), seed=np.int64(3), skip_bad=np.True_)
    assert options == ReadOptions(columns="pt,eta", labels="y.npy", seed=3, skip_bad=True)
    assert ReadOptions(features=["a, b", "a"], keep_branches=None) == ReadOptions(features=("a", "b"))
    assert ReadOptions(**json.loads(json.dumps(asdict(options)))) == options
    assert pickle.loads(pickle.dumps(options)) == options


def test_every_field_is_validated():
    assert list(OPTION_TYPES) == [field.name for field in fields(ReadOptions)]


def test_split_range_gives_the_fewest_balanced_ranges():
    assert split_range(range(3, 13), 4) == [range(3, 6), range(6, 9), range(9, 13)]
    assert split_range(range(0), 4) == []
