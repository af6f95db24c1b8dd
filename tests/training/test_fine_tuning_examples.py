"""The fine-tuning examples, at a small size. No test depends on the values of the shipped weights."""

from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import create_random_model
from test_examples import run_example  # noqa: F401
from transformers import pipeline

import jettok
from jettok.inference.checkpoint import load_checkpoint
from jettok.training.validation import compute_validation_scores


@pytest.mark.full
def test_exported_delphes_tagger_matches_the_pipeline(run_example, real_files):  # noqa: F811
    delphes_file = real_files / "delphes/skhep_issue513_eflow.root"
    variables, output = run_example("fine_tune_and_export.py", delphes_file, "work", "--steps", 3)
    assert "the classes get one distribution in pt and eta" in output
    assert variables["jets"].pt.to_numpy().min() > 25
    assert variables["metadata"]["inputs"]["jet_features"] == ["Jet.EhadOverEem"]
    assert variables["scores"].shape == (len(variables["test_jets"]), 3)
    assert variables["scores"].std(axis=0).min() > 1e-3
    np.testing.assert_allclose(variables["onnx_scores"], variables["scores"], atol=1e-4)

    inputs = jettok.build_tagger_inputs(variables["test_jets"], variables["metadata"])
    (reordered_scores,) = variables["session"].run(["outputs"], inputs | {"jet_features": inputs["jet_features"][::-1]})
    assert np.abs(reordered_scores - variables["onnx_scores"]).max() > 0


def test_lora_lowers_the_loss_and_changes_only_the_adapted_weights(run_example, compact, jets):  # noqa: F811
    create_random_model(compact).save_pretrained("base")
    compact.save_pretrained("base")
    jettok.write_jets(jets[:30], "jets")
    run_example("lora.py", "jets", "work", "--init", "base", "--steps", 8, "--batch-tokens", 512)
    base, merged = (load_checkpoint(name)[0] for name in ("base", "work/merged"))
    packs = list(jettok.PackedJets(jets[:30], compact, split="all", repeat=False, hide_rate=0))
    base_loss, merged_loss = (compute_validation_scores(model, packs)["validation_loss"] for model in (base, merged))
    assert merged_loss < base_loss - 0.02
    changed_names = [
        name for name, weight in base.named_parameters() if not torch.equal(weight, merged.get_parameter(name))
    ]
    assert changed_names
    assert all(name.endswith("_proj.weight") for name in changed_names)
    assert Path("work/adapter/adapter_model.safetensors").exists()
    adapter_rows, merged_rows = (
        pipeline("jet-to-tree", model=f"work/{name}")(jets[:3], tags_only=True) for name in ("adapter", "merged")
    )
    assert adapter_rows.p_b.tolist() == pytest.approx(merged_rows.p_b.tolist(), abs=1e-4)
