"""Print the best decay trees and the likeliest decay chains of a jet. Usage: python beam_search.py MODEL SHARDS"""

import sys

from transformers import AutoModelForSeq2SeqLM, AutoTokenizer, pipeline

import jettok

model_name, shard_directory = sys.argv[1:]
tokenizer = AutoTokenizer.from_pretrained(model_name)
model = AutoModelForSeq2SeqLM.from_pretrained(model_name)

jets = list(jettok.load_jets(shard_directory).take(1))
batch = tokenizer(jets, padding=True, return_tensors="pt")
output = model.generate(**batch, num_beams=4, num_return_sequences=3, return_dict_in_generate=True, output_scores=True)
trees = tokenizer.decode_trees(output.sequences, source_ids=batch["input_ids"], adjust_masses=True)
for score, tree in zip(output.sequences_scores, trees, strict=True):
    print(f"\nlog-probability per token: {score:.3f}\n{jettok.format_tree(tree)}")

# The beams of `generate` often differ only by a momentum bin. The pipeline's beams differ in their decay chains.
predict = pipeline("jet-to-tree", model=model, tokenizer=tokenizer)  # type: ignore[call-overload]
for chain in predict(jets, num_beams=3, samples=0).alternatives[0]:
    print(f"\nprobability of the decay chain: {chain.probability:.2g}\n{jettok.format_tree(chain.tree)}")
