"""Truth trees written as token text."""

from jettok.jagged import Jagged
from jettok.trees.schema import TRUTH_DTYPES, use_float64_momenta

MOMENTUM = "z=0.356 eta=0.005 phi=-0.035"
SOURCE = f"jet_pt=44.1 jet_eta=1.97 jet_phi=-1.79 ( [h+] @0 {MOMENTUM} d0=1.08 dz=-0.259 [gamma] @1 {MOMENTUM} ) </s>"


def parse_truth_tree(tokenizer, text):
    """A tau jet's truth tree from the tokens of its particles, in which `*` stands for a leaf's momentum."""
    ids = tokenizer([f"tau:( truth_pt=0.907 {text.replace(' *', ' ' + MOMENTUM)} ) </s>"])["input_ids"]
    trees = tokenizer.decode_trees(ids, tokenizer([SOURCE])["input_ids"])
    return Jagged.from_awkward(trees, use_float64_momenta(TRUTH_DTYPES))
