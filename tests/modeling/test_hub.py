"""Each check runs in a fresh process, which can reach only the loopback Hub."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from mock_hub import run_mock_hub

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture(scope="module")
def hub():
    with run_mock_hub() as server:
        yield server


@pytest.fixture
def run_python(hub, tmp_path):
    def run(*arguments):
        environment = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith("HF_") and "proxy" not in name.lower()
        }
        environment |= {
            "HF_ENDPOINT": hub.url,
            "HF_HOME": str(tmp_path / "home"),
            "HF_TOKEN": "hf_test",
            "HF_HUB_DISABLE_XET": "1",
            "HF_HUB_DISABLE_TELEMETRY": "1",
        }
        # Some clients hard-code huggingface.co. The mock is not a proxy, so such a request fails there.
        environment |= {"HTTPS_PROXY": hub.url, "HTTP_PROXY": hub.url, "NO_PROXY": "127.0.0.1"}
        result = subprocess.run(
            [sys.executable, *map(str, arguments)],
            cwd=tmp_path,
            env=environment,
            capture_output=True,
            text=True,
            stdin=subprocess.DEVNULL,
        )
        assert result.returncode == 0, result.stderr[-3000:]
        return result.stdout

    assert run("-c", "from huggingface_hub import constants; print(constants.ENDPOINT)").startswith("http://127.0.0.1:")
    return run


def test_importing_jettok_loads_no_slow_library(run_python):
    code = "import sys, jettok.cli.main; print({'torch', 'transformers', 'numba', 'awkward'} & set(sys.modules))"
    assert run_python("-c", code) == "set()\n"
    assert run_python("-c", "import sys, jettok; jettok.read_jets; print('torch' in sys.modules)") == "False\n"


@pytest.mark.parametrize(
    "imports",
    [
        "import jettok; from transformers import T5GemmaModel, {}",
        "from transformers import {}; import jettok",
        "from jettok import JetTreeModel; from transformers import {}",
    ],
)
def test_auto_classes_are_registered_in_any_import_order(run_python, checkpoint, imports):
    code = "; print(*(type(auto.from_pretrained(sys.argv[1])).__name__ for auto in (AutoModel, AutoTokenizer)))"
    assert (
        run_python("-c", "import sys; " + imports.format("AutoModel, AutoTokenizer") + code, checkpoint)
        == "JetTreeModel JetTokenizer\n"
    )


def test_push_then_load_without_importing_jettok_and_save_again(run_python, hub, checkpoint, tmp_path):
    assert "the same weights and tokens" in run_python(EXAMPLES / "push_to_hub.py", checkpoint, "someone/jets")
    assert b"validation_loss" in hub.repositories["someone/jets"]["README.md"]
    code = """
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer
for auto in (AutoTokenizer, AutoModelForSeq2SeqLM):
    loaded = auto.from_pretrained("someone/jets", trust_remote_code=True)
    loaded.save_pretrained("saved_copy")
    print(type(auto.from_pretrained("saved_copy")).__module__)
"""
    assert run_python("-c", code).split() == ["jettok.tokenization.tokenizer", "jettok.modeling.modeling_jet_tree"]
    assert [file.name for file in (tmp_path / "saved_copy").glob("*.py")] == ["jettok_auto.py"]
    assert (tmp_path / "saved_copy/model.safetensors").read_bytes() == (checkpoint / "model.safetensors").read_bytes()


def test_a_fine_tuned_model_is_pushed_and_loads_in_fresh_processes(run_python, hub, shards, tmp_path):
    run_python(
        EXAMPLES / "train_with_trainer.py", shards, "out", "--fine-tune", "--steps", 3, "--push-to", "someone/trained"
    )
    assert {"config.json", "model.safetensors", "jettok_tokens.json", "jettok_auto.py"} <= hub.repositories[
        "someone/trained"
    ].keys()
    assert "Predicted" in run_python("-m", "jettok", "show", shards, "--model", "someone/trained")
    assert run_python(EXAMPLES / "beam_search.py", "someone/trained", shards).count("log-probability per token") == 3
