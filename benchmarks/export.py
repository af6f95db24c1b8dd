"""The exported tagger against Particle Transformer, both in ONNX Runtime."""

import warnings
from functools import partial
from pathlib import Path

import awkward as ak
import numpy as np
import onnxruntime
import torch

import jettok
from benchmarks.generation import PEER_FEATURE_COUNT, TAGGING_BATCHES, create_peer_inputs, select_sorted_batches
from benchmarks.harness import WORK_DIRECTORY, Result, Results, measure_seconds
from jettok.export.tokens import CONSTITUENT_COLUMNS

PEER_INPUT_NAMES = ["features", "vectors", "mask"]


def open_session(path: Path) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(path, options)


def create_graph_inputs(jets: ak.Array) -> dict[str, np.ndarray]:
    """The constituents and the clustering history of `jets`, as docs/export.md describes them."""
    all_leaves = jettok.attach_vector_behavior(jettok.leaves(jets["reco"]))
    width = int(ak.max(ak.num(all_leaves)))
    constituents = np.zeros((len(jets), width, len(CONSTITUENT_COLUMNS)), np.float32)
    merges = np.zeros((len(jets), width, 2), np.int64)
    for jet, (leaves, parents) in enumerate(zip(all_leaves, map(np.array, jets["reco"].parent.tolist()), strict=True)):
        constituents[jet, : len(leaves)] = np.column_stack([getattr(leaves, name) for name in CONSTITUENT_COLUMNS])
        merge_nodes = np.unique(parents[1:])[::-1]  # children before their parents
        numbers = np.argsort([*np.setdiff1d(np.arange(len(parents)), merge_nodes), *merge_nodes])
        for step, node in enumerate(merge_nodes):
            merges[jet, step] = numbers[parents == node]
    return {"constituents": constituents, "merges": merges}


def export_peer(path: Path) -> None:
    """With the tracing exporter, as weaver-core exports it."""
    from weaver.nn.model.ParticleTransformer import ParticleTransformer

    peer = ParticleTransformer(PEER_FEATURE_COUNT, num_classes=5, for_inference=True).eval()
    example = create_peer_inputs(select_sorted_batches("default", 4, 1)[0])
    axes = {name: {0: "jets", 2: "constituents"} for name in PEER_INPUT_NAMES}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(peer, example, path, input_names=PEER_INPUT_NAMES, dynamic_axes=axes, dynamo=False)


def benchmark_onnx() -> Results:
    jettok.export_tagger("shipped", WORK_DIRECTORY / "tagger.onnx")
    export_peer(WORK_DIRECTORY / "peer.onnx")
    session = open_session(WORK_DIRECTORY / "tagger.onnx")
    peer_session = open_session(WORK_DIRECTORY / "peer.onnx")
    for sample, batch_size, batch_count in TAGGING_BATCHES:
        seconds = np.zeros(2)
        for jets in select_sorted_batches(sample, batch_size, batch_count):
            peer_inputs = dict(zip(PEER_INPUT_NAMES, map(np.asarray, create_peer_inputs(jets)), strict=True))
            run_model = partial(session.run, None, create_graph_inputs(jets))
            seconds += measure_seconds(run_model, partial(peer_session.run, None, peer_inputs), repeats=3)
        description = f"ONNX Runtime, all outputs, {sample} jets, batch {batch_size}, against Particle Transformer"
        yield Result(description, "jets/s", batch_size * batch_count / seconds, 2)
