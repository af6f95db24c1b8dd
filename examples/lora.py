"""Fine-tune a translator on jet shards with a LoRA adapter, which leaves the model's own weights unchanged."""

import argparse
from pathlib import Path

from peft import LoraConfig, get_peft_model
from transformers import AutoModelForSeq2SeqLM, Trainer, TrainingArguments, set_seed
from transformers.trainer_utils import get_last_checkpoint

import jettok

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("shards")
parser.add_argument("output_directory", type=Path, help="gets the directories adapter and merged")
parser.add_argument("--init", default=jettok.pretrained_path(), help="the translator to fine-tune")
parser.add_argument("--steps", type=int, default=500)
parser.add_argument("--rank", type=int, default=8)
parser.add_argument("--batch-tokens", type=int, default=4096)
options = parser.parse_args()

set_seed(0)
tokenizer = jettok.JetTokenizer.from_pretrained(options.init)
base_model = AutoModelForSeq2SeqLM.from_pretrained(options.init)
jettok.record_training_jets(base_model, options.shards)
target_modules = ["qkv_proj", "q_proj", "kv_proj", "out_proj", "gate_proj", "up_proj"]
lora_config = LoraConfig(task_type="SEQ_2_SEQ_LM", r=options.rank, target_modules=target_modules)
model = get_peft_model(base_model, lora_config)
model.print_trainable_parameters()

checkpoints_directory = options.output_directory / "checkpoints"
limits = jettok.PackLimits(options.batch_tokens, options.batch_tokens)
trainer = Trainer(
    model=model,
    args=TrainingArguments(
        checkpoints_directory,
        max_steps=options.steps,
        learning_rate=2e-3,
        warmup_steps=0.05,
        save_steps=100,
        save_total_limit=2,
        per_device_train_batch_size=1,  # one pack
        accelerator_config={"dispatch_batches": False},
        remove_unused_columns=False,  # the wrapper's signature hides `source_lengths` and `jet_weights`
    ),
    train_dataset=jettok.PackedJets(jettok.load_jets(options.shards), tokenizer, limits),
    data_collator=jettok.PackingCollator(tokenizer),
)
trainer.train(resume_from_checkpoint=get_last_checkpoint(checkpoints_directory))

model.save_pretrained(options.output_directory / "adapter")
# The merged model is an ordinary checkpoint, for `jettok predict`, `evaluate` and `export`.
model.merge_and_unload().save_pretrained(options.output_directory / "merged")  # type: ignore[operator]
tokenizer.save_pretrained(options.output_directory / "merged")
