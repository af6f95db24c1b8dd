"""A prediction row that is written out node by node: a B0 that mixes, and decays to D+ mu- nu."""

import math


def make_reco_node(parent, pid, charge, px, pz, d0=math.nan):
    momentum = {"px": px, "py": 0.0, "pz": pz, "energy": px + 1}
    return {
        "parent": parent,
        "pid": pid,
        "charge": charge,
        **momentum,
        "d0": d0,
        "d0_err": math.nan if math.isnan(d0) else 0.01,
    }


def make_truth_node(parent, pid, px, flight=math.nan, constituent=-1):
    momentum = {"px": px, "py": 0.0, "pz": 0.0, "energy": px + 1}
    return {"parent": parent, "pid": pid, "charge": 0.0, **momentum, "flight": flight, "constituent": constituent}


def make_example_row():
    reco = [
        make_reco_node(-1, 0, 0.0, 30.0, 0.0),
        make_reco_node(0, 211, 1.0, 20.0, 0.1, -0.05),
        make_reco_node(0, 13, -1.0, 10.0, 0.3),
    ]
    truth = [
        make_truth_node(-1, 5, 35.0),
        make_truth_node(0, 511, 35.0, flight=3.21),
        make_truth_node(1, -511, 35.0, flight=0.0),
        make_truth_node(2, 411, 20.0, constituent=1),
        make_truth_node(2, 13, 10.0, constituent=2),
        make_truth_node(2, -14, 5.0),
    ]
    confidences = [math.nan, 0.75, 0.75, math.nan, math.nan, math.nan]
    return {
        "reco": reco,
        "truth": truth,
        "tree": [node | {"confidence": confidence} for node, confidence in zip(truth, confidences, strict=True)],
        "file": "bb.root",
        "event": 7,
        "jet": 1,
        **{"p_b": 0.6, "p_c": 0.1, "p_tau": 0.0, "p_g": 0.03, "p_uds": 0.02, "p_unknown": 0.25},
        "truth_pt": 36.0,
        "truth_pt_err": 4.0,
        "status": "ok",
    }
