# The public names. `lazy_loader` reads this file at run time, and requires relative imports.
# ruff: noqa: TID252

from .auto import pretrained_path as pretrained_path
from .cuts import select_jets as select_jets
from .data.collator import PackingCollator as PackingCollator
from .data.loading import load_jets as load_jets
from .data.packers import PackLimits as PackLimits
from .data.packers import plan_packs as plan_packs
from .data.stream import PackedJets as PackedJets
from .data.tasks import Classification as Classification
from .data.tasks import Pretraining as Pretraining
from .errors import DivergedError as DivergedError
from .errors import JettokError as JettokError
from .evaluation.evaluate import evaluate as evaluate
from .evaluation.trainer import JetMetrics as JetMetrics
from .export.files import export_tagger as export_tagger
from .export.inputs import build_tagger_inputs as build_tagger_inputs
from .inference.embeddings import compute_embeddings as compute_embeddings
from .inference.files import write_predictions as write_predictions
from .inference.generator import JetGenerator as JetGenerator
from .modeling.backbone import JetTreeModel as JetTreeModel
from .modeling.classifier import JetTreeForSequenceClassification as JetTreeForSequenceClassification
from .modeling.configuration_jet_tree import JetTreeConfig as JetTreeConfig
from .modeling.constraints.processor import JetTreeLogitsProcessor as JetTreeLogitsProcessor
from .modeling.modeling_jet_tree import JetTreeForConditionalGeneration as JetTreeForConditionalGeneration
from .modeling.vocabulary_transfer import adapt_to_tokenizer as adapt_to_tokenizer
from .storage.array_jets import jets_from_arrays as jets_from_arrays
from .storage.jet_writer import write_jets as write_jets
from .storage.shard_builder import read_jets as read_jets
from .tokenization.tokenizer import JetTokenizer as JetTokenizer
from .training.optimizer import MuonAdamW as MuonAdamW
from .training.provenance import record_training_jets as record_training_jets
from .training.settings import Budget as Budget
from .training.settings import Recipe as Recipe
from .training.train import train as train
from .trees.queries import find_candidates as find_candidates
from .trees.queries import leaves as leaves
from .trees.queries import tau_mode as tau_mode
from .trees.vectors import attach_vector_behavior as attach_vector_behavior
from .visualization.figures import draw as draw
from .visualization.page import format_html as format_html
from .visualization.text import format_tree as format_tree

__version__: str
