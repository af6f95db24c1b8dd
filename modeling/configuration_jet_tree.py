"""`JetTreeConfig`: a model's size, its token scheme, and the jets that it was trained on."""

import json
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any, ClassVar, Self

from huggingface_hub.dataclasses import strict
from huggingface_hub.errors import StrictDataclassError
from transformers import PreTrainedConfig

from jettok.auto import MODEL_TYPE, STUB_NAME, InstalledCodeMixin, write_stub
from jettok.errors import JettokError
from jettok.task_name import TaskName
from jettok.tokenization.registry import build_scheme, define_scheme
from jettok.tokenization.scheme import Scheme
from jettok.tokenization.syntax import BOS, EOS, PAD

MODEL_FORMAT = 2  # adds `direct_heads` and `refinement_heads`
SIZE_FIELDS = (
    "hidden_size",
    "intermediate_size",
    "num_attention_heads",
    "num_key_value_heads",
    "num_encoder_layers",
    "num_hidden_layers",
)
BASE_WIDTH = 128
BASE_HEAD_SIZE = 32
PARAMETRIZATIONS = ("standard", "mup", "umup")
SIZES = ("tiny", "small", "base", "large", "xl")


@cache
def _register_models() -> None:
    """An Auto class always has a config before it looks for a model, so the first config registers the models.

    An import hook would not do: transformers imports its Auto models while the classes that ours need are half defined.
    """
    from transformers import AutoModel, AutoModelForSeq2SeqLM, AutoModelForSequenceClassification

    from jettok.modeling.backbone import JetTreeModel
    from jettok.modeling.classifier import JetTreeForSequenceClassification
    from jettok.modeling.modeling_jet_tree import JetTreeForConditionalGeneration

    AutoModel.register(JetTreeConfig, JetTreeModel, exist_ok=True)
    AutoModelForSeq2SeqLM.register(JetTreeConfig, JetTreeForConditionalGeneration, exist_ok=True)
    AutoModelForSequenceClassification.register(JetTreeConfig, JetTreeForSequenceClassification, exist_ok=True)


@strict
class JetTreeConfig(InstalledCodeMixin, PreTrainedConfig):
    """The usual transformers fields, where `num_hidden_layers` is the decoder's depth, and these:

    Args:
        parametrization: "standard"; "mup", under which `MuonAdamW`'s best rate holds across widths; or "umup", which
            also gives the layers' weights and inputs unit size.
        fp8: With "umup", cast the operands of the layers' matrix products to FP8.
        direct_heads: Add heads on the encoder for the tau decay mode, the visible pT, and each constituent's origin
            and vertex. They are trained with the rest of a translator.
        refinement_heads: With `direct_heads`, add the networks that correct a greedy tree and give it confidences.
        task: What it was last trained to do: "translate", "pretrain" or "classify".
        label_column, label_values: For a classifier, the jets' field that it learned, and each class's value there.
        tag_weight, momentum_weight: How much the flavour and the root's pT count in the training loss, and how much
            the leaves' bins do, beside 1 for other tokens. Evaluation weighs all alike.
        tokens: The tokenizer's `definition`; by default that of `JetTokenizer()`. The vocabulary follows from it.
        jet_definition: `radius`, `min_pt` and `algorithm` of the training jets, which `predict` then uses too.
            Of ready-made jets it holds only the algorithm.
        trained_on: What the training jets covered; `predict` marks jets outside it.
    """

    model_type: ClassVar[str] = MODEL_TYPE
    keys_to_ignore_at_inference: ClassVar = ["cache", "past_key_values", "encoder_last_hidden_state"]

    hidden_size: int = 128
    intermediate_size: int = 384
    num_attention_heads: int = 4
    num_key_value_heads: int = 2
    num_encoder_layers: int = 2
    num_hidden_layers: int = 2
    rope_base: float | int = 1000.0
    rms_norm_eps: float = 1e-6
    parametrization: str = "standard"
    fp8: bool = False
    direct_heads: bool = False
    refinement_heads: bool = False
    task: str = TaskName.TRANSLATE.value
    label_column: str | None = None
    label_values: list[int] | None = None
    tag_weight: float | int = 6.0
    momentum_weight: float | int = 0.5
    vocab_size: int | None = None
    tokens: dict | None = None
    jet_definition: dict | None = None
    trained_on: dict | None = None
    format_version: int = MODEL_FORMAT
    bos_token_id: int = BOS
    eos_token_id: int | list[int] = EOS
    pad_token_id: int = PAD
    decoder_start_token_id: int = BOS
    is_encoder_decoder: bool = True
    use_cache: bool = True

    def __post_init__(self, **kwargs: Any) -> None:
        if self.format_version > MODEL_FORMAT:
            raise JettokError(
                f"checkpoint format {self.format_version} is newer than this jettok reads ({MODEL_FORMAT}); "
                "upgrade jettok"
            )
        self.tokens = self.tokens or define_scheme(kwargs.pop("scheme", "compact"))
        token_count = len(self.token_scheme.tokens)
        if self.vocab_size not in (None, token_count):
            raise JettokError(
                f"vocab_size is {self.vocab_size}, but the {self.tokens['scheme']} scheme has {token_count} tokens: "
                "pass tokens=tokenizer.definition instead"
            )
        self.vocab_size = token_count
        if self.parametrization not in PARAMETRIZATIONS:
            raise JettokError(
                f"parametrization must be one of {', '.join(PARAMETRIZATIONS)}, not {self.parametrization!r}"
            )
        if self.fp8 and self.parametrization != "umup":
            raise JettokError(
                f"fp8 needs parametrization='umup', not {self.parametrization!r}: other weights are too small for a "
                "plain cast"
            )
        if self.direct_heads and not self.token_scheme.link:
            raise JettokError(f"direct_heads=True needs the compact scheme, not {self.tokens['scheme']!r}")
        for name in SIZE_FIELDS:
            if getattr(self, name) < 1:
                raise JettokError(f"{name} must be positive, not {getattr(self, name)}")
        if self.hidden_size % (2 * self.num_attention_heads) or self.num_attention_heads % self.num_key_value_heads:
            raise JettokError(
                f"hidden_size ({self.hidden_size}) must be an even multiple of num_attention_heads "
                f"({self.num_attention_heads}), and that a multiple of num_key_value_heads ({self.num_key_value_heads})"
            )
        super().__post_init__(**kwargs)
        _register_models()

    @classmethod
    def named(cls, name: str | Path, tokenizer: Any = None, **overrides: Any) -> Self:
        """Create the config of a standard size. With the compact scheme, the model has the direct heads.

        Args:
            name: One of `SIZES`, or the path of a JSON file of config fields.
            tokenizer: The `JetTokenizer` whose tokens the model reads. By default, `JetTokenizer()`.
            overrides: Config fields that replace those of the size.
        """
        if not isinstance(name, str | Path) or not (name in SIZES or Path(name).is_file()):
            raise JettokError(f"config must be one of {', '.join(SIZES)} or a JSON file, not {str(name)!r}")
        file = files("jettok.hub_configs").joinpath(f"{name}.json") if name in SIZES else Path(name)
        try:
            fields = dict(json.loads(file.read_bytes()))
        except (ValueError, TypeError) as error:
            raise JettokError(f"{name}: not a JSON object ({error})") from error
        if unknown_fields := fields.keys() - cls().to_dict().keys() - {"auto_map"}:
            raise JettokError(f"{name}: unknown config fields: {', '.join(sorted(unknown_fields))}")
        if tokenizer is not None:
            if not hasattr(tokenizer, "definition"):
                raise JettokError(f"tokenizer must be a JetTokenizer, not {tokenizer!r:.60}")
            fields |= {"tokens": tokenizer.definition, "vocab_size": None}
        fields |= overrides
        fields.setdefault("direct_heads", (fields.get("tokens") or fields).get("scheme", "compact") == "compact")
        try:
            return cls(**fields)
        except StrictDataclassError as error:
            raise JettokError(f"{name}: {' '.join(str(error).split())}") from error

    @property
    def token_scheme(self) -> Scheme:
        return build_scheme(json.dumps(self.tokens, sort_keys=True))

    @property
    def head_size(self) -> int:
        return self.hidden_size // self.num_attention_heads

    @property
    def embedding_scale(self) -> float:
        """Brings token vectors of unit length to the size of the residual stream."""
        return 0.5 * self.hidden_size**0.5

    @property
    def width_factor(self) -> float:
        """What muP multiplies the decoder's output and most learning rates by. `small` is the same either way."""
        return (BASE_WIDTH / self.hidden_size) ** 0.5 if self.parametrization != "standard" else 1.0

    @property
    def query_factor(self) -> float:
        """Under muP, attention scores are over the head size, not over its root."""
        return (BASE_HEAD_SIZE / self.head_size) ** 0.5 if self.parametrization != "standard" else 1.0

    @property
    def is_regression(self) -> bool:
        return self.problem_type == "regression" or self.num_labels == 1

    @property
    def uses_flash_package(self) -> bool:
        return self._attn_implementation == "flash_attention_2"

    def save_pretrained(self, save_directory: Any, push_to_hub: bool = False, **kwargs: Any) -> None:
        class_names = {
            "AutoConfig": "JetTreeConfig",
            "AutoModel": "JetTreeModel",
            "AutoModelForSeq2SeqLM": "JetTreeForConditionalGeneration",
            "AutoModelForSequenceClassification": "JetTreeForSequenceClassification",
        }
        self.format_version = MODEL_FORMAT
        self.auto_map = {auto_class: f"{STUB_NAME}.{name}" for auto_class, name in class_names.items()}
        Path(save_directory).mkdir(parents=True, exist_ok=True)
        write_stub(save_directory)
        super().save_pretrained(save_directory, push_to_hub=push_to_hub, **kwargs)
