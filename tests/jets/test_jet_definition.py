import awkward as ak
import numpy as np
import pytest
from writers import generate_pythia_events

import jettok
from jettok.jets.builder import build_jets, recluster
from jettok.jets.definition import DEFINITION_COLUMNS, JetDefinition


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("radius", 0),
        ("radius", "0.4"),
        ("radius", np.nan),
        ("min_pt", -1),
        ("min_pt", None),
        ("algorithm", "cone"),
        ("algorithm", None),
        ("algorithm", [1]),
        ("algorithm", 11),
    ],
)
def test_invalid_value_is_named_in_the_error(name, value):
    with pytest.raises(jettok.JettokError, match=f"^{name} must") as error:
        JetDefinition(**{name: value})
    assert str(error.value).endswith(f"not {value!r}")


def test_spellings_of_one_algorithm_compare_equal():
    assert JetDefinition(algorithm="anti-kT") == JetDefinition(algorithm="-1") == JetDefinition(algorithm=-1.0)
    assert JetDefinition(algorithm="C/A").algorithm == "ca"


def test_definition_survives_concatenation_slicing_and_lists():
    events = generate_pythia_events("gg", 5)
    narrow_jets, _ = build_jets(events, JetDefinition(0.4, 20, "ca"))
    wide_jets, _ = build_jets(events, JetDefinition(0.8, 30, "kt"))
    jets = ak.Array(ak.concatenate([narrow_jets, wide_jets])[[0, -1]].to_list())
    assert jets[list(DEFINITION_COLUMNS)].to_list() == [
        {"radius": 0.4, "min_pt": 20, "exponent": 0},
        {"radius": 0.8, "min_pt": 30, "exponent": 1},
    ]
    assert recluster(jets, -1.0)["exponent"].to_list() == [-1, -1]


def test_ready_made_jets_have_no_radius():
    jet = jettok.jets_from_arrays(np.array([[[30.0, 0, 0]]]), "kt", columns="pt,eta,phi")[0]
    assert np.isnan([jet["radius"], jet["min_pt"]]).all()
    assert jet["exponent"] == 1
