"""The model card: what a checkpoint was trained on, with which settings, and its validation scores."""

import json
import textwrap
from importlib.resources import files
from string import Template
from typing import Any

from jettok import __version__
from jettok.task_name import TaskName
from jettok.training.redaction import redact_paths

PURPOSES = {
    TaskName.TRANSLATE: "It translates a jet's clustering history into its decay tree and flavour.",
    TaskName.PRETRAIN: "It completes and generates reco trees, and is a starting point for `jettok train --init`.",
    TaskName.CLASSIFY: "It classifies jets by their clustering histories.",
}
USAGE_EXAMPLES = {
    TaskName.TRANSLATE: (
        'from transformers import pipeline\n\nrows = pipeline("jet-to-tree", model="NAME_OR_DIRECTORY")(jets)'
    ),
    TaskName.PRETRAIN: (
        'model = jettok.JetTreeForConditionalGeneration.from_pretrained("NAME_OR_DIRECTORY")\n'
        "new_jets = jettok.JetGenerator(model).sample(like=jets)"
    ),
    TaskName.CLASSIFY: (
        'tokenizer = jettok.JetTokenizer.from_pretrained("NAME_OR_DIRECTORY")\n'
        'model = jettok.JetTreeForSequenceClassification.from_pretrained("NAME_OR_DIRECTORY")\n'
        'probabilities = model(**tokenizer(jets, padding=True, return_tensors="pt")).logits.softmax(1)'
    ),
}


def _format_code_block(value: Any) -> str:
    """In an indented block, no setting can turn into markup."""
    return textwrap.indent(json.dumps(redact_paths(value), indent=2), "    ")


def format_model_card(model: Any, data: dict[str, Any], settings: dict[str, Any], results: dict[str, Any]) -> str:
    template = Template(files("jettok.hub_configs").joinpath("model_card.md").read_text("utf-8"))
    return template.substitute(
        data=_format_code_block(data),
        settings=_format_code_block(settings),
        results=_format_code_block(results),
        version=__version__,
        weights=f"{model.num_parameters():,}",
        purpose=PURPOSES[model.config.task],
        use=USAGE_EXAMPLES[model.config.task],
    )
