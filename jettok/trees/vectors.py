"""`vector` behaviour for jets and nodes: `jets.pt`, `jets.reco.eta`, `rows.tree.mass`, `jets.reco.deltaR(jets)`.

The behaviour is attached to the arrays that jettok returns. Nothing is registered globally, and no field is added.
"""

from typing import Any

import awkward as ak
import numpy as np
from vector.backends import awkward as vector_backend

from jettok.physics.kinematics import P4

NODE_RECORD_NAME = "Momentum4D"
JET_RECORD_NAME = "JettokJet"  # coffea registers "Jet"


def _get_component(jets: Any, name: str) -> Any:
    """A component of the jets' four-momenta: the field of prediction rows, or that of the reco tree's root."""
    if name in jets.fields:
        return jets[name]
    # The sum over at most one node gives 0 for a jet without constituents.
    return ak.sum(ak.values_astype(jets["reco"][name][..., :1], np.float64), axis=-1)


def _make_field_property(name: str) -> property:
    """The property `name` of a momentum, unless a field has that name, so `rows.pt` is `rows["pt"]`."""
    compute = getattr(vector_backend.MomentumAwkward4D, name).fget
    return property(lambda jets: jets[name] if name in jets.fields else compute(jets))


class JetMomentum:
    """Gives `vector` the coordinates of jet records, whose four-momentum is that of the reco tree's root."""

    pt = _make_field_property("pt")
    eta = _make_field_property("eta")
    phi = _make_field_property("phi")
    mass = _make_field_property("mass")

    @property
    def azimuthal(self) -> vector_backend.AzimuthalAwkwardXY:
        return vector_backend.AzimuthalAwkwardXY(_get_component(self, "px"), _get_component(self, "py"))

    @property
    def longitudinal(self) -> vector_backend.LongitudinalAwkwardZ:
        return vector_backend.LongitudinalAwkwardZ(_get_component(self, "pz"))

    @property
    def temporal(self) -> vector_backend.TemporalAwkwardT:
        return vector_backend.TemporalAwkwardT(_get_component(self, "energy"))

    def __awkward_validation__(self) -> None:
        """`vector` requires exactly one set of coordinate fields, but jets have none and prediction rows have two."""


class JetArray(JetMomentum, vector_backend.MomentumArray4D):
    """Jets or prediction rows."""


class JetRecord(JetMomentum, vector_backend.MomentumRecord4D):
    """One jet or prediction row."""


class _PicklableBehavior(dict[Any, Any]):
    def __reduce__(self) -> str:
        """Arrays are pickled with their behaviour, and `vector`'s holds lambdas, so this is pickled by reference."""
        return "BEHAVIOR"


BEHAVIOR = _PicklableBehavior(vector_backend.behavior)
BEHAVIOR["*", JET_RECORD_NAME] = JetArray
BEHAVIOR[JET_RECORD_NAME] = JetRecord
for _operator in (np.add, np.subtract):
    _function = BEHAVIOR[_operator, NODE_RECORD_NAME, NODE_RECORD_NAME]
    BEHAVIOR[_operator, JET_RECORD_NAME, JET_RECORD_NAME] = _function
    BEHAVIOR[_operator, JET_RECORD_NAME, NODE_RECORD_NAME] = _function
    BEHAVIOR[_operator, NODE_RECORD_NAME, JET_RECORD_NAME] = _function


def _set_record_names(layout: ak.contents.Content, use_names: bool) -> ak.contents.Content:
    """The layout with the names of its jet and node records set or cleared. `ak.transform` is several times slower."""
    if layout.is_record and {"parent", *P4} <= set(layout.fields):
        return layout.with_parameter("__record__", NODE_RECORD_NAME if use_names else None)
    if layout.is_record or layout.is_union:
        contents = [_set_record_names(content, use_names) for content in layout.contents]
        if layout.is_union:
            return layout.simplified(layout.tags, layout.index, contents)
        records = layout.copy(contents=contents)
        if "reco" in layout.fields:
            return records.with_parameter("__record__", JET_RECORD_NAME if use_names else None)
        return records
    if layout.is_numpy or layout.is_unknown:
        return layout
    return layout.copy(content=_set_record_names(layout.content, use_names))


def attach_vector_behavior[T: (ak.Array, ak.Record)](array: T) -> T:
    """The same data, with the methods of `vector`'s momenta on every jet and every node.

    Args:
        array: Jets, prediction rows or trees, nested in any way; or one jet.
    """
    if isinstance(array, ak.Record):
        records = ak.Array(array.layout.array, behavior=array.behavior, attrs=array.attrs)
        return attach_vector_behavior(records)[array.layout.at]
    has_other_behavior = array.behavior is not None and array.behavior is not BEHAVIOR
    behavior = {**array.behavior, **BEHAVIOR} if has_other_behavior else BEHAVIOR
    return ak.Array(_set_record_names(array.layout, use_names=True), behavior=behavior, attrs=array.attrs)


def remove_vector_behavior(array: ak.Array) -> ak.Array:
    """The same data as plain records. This also merges the union that concatenating named and plain jets gives."""
    return ak.Array(_set_record_names(array.layout, use_names=False), attrs=array.attrs)
