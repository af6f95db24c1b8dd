"""Train on jet shards with a plain Trainer script."""

import argparse
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer, Trainer, TrainingArguments
from transformers.trainer_utils import get_last_checkpoint

import jettok

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("shards")
parser.add_argument("output_directory")
parser.add_argument("--steps", type=int, default=2000)
parser.add_argument("--fine-tune", action="store_true", help="start from the shipped model")
parser.add_argument("--fsdp", action="store_true", help="shard the weights between GPUs")
parser.add_argument("--push-to", help="a Hub repository, such as you/jets")
options = parser.parse_args()

tokenizer: Any
if options.fine_tune:
    tokenizer = AutoTokenizer.from_pretrained(jettok.pretrained_path())
    model = AutoModelForSeq2SeqLM.from_pretrained(jettok.pretrained_path())
else:
    tokenizer = jettok.JetTokenizer()
    model = AutoModelForSeq2SeqLM.from_config(jettok.JetTreeConfig.named("small", tokenizer))
jettok.record_training_jets(model, options.shards)

trainer = Trainer(
    model=model,
    args=TrainingArguments(
        options.output_directory,
        max_steps=options.steps,  # the stream is infinite
        learning_rate=2e-4 if options.fine_tune else 3e-3,
        warmup_steps=0.05,
        per_device_train_batch_size=1,  # one pack, of about 45 jets
        accelerator_config={"dispatch_batches": False},
        ddp_find_unused_parameters=False,
        use_cpu=not torch.cuda.is_available(),  # so that torchrun also joins ranks without GPUs
        fsdp=options.fsdp or None,
        hub_model_id=options.push_to,
    ),
    train_dataset=jettok.PackedJets(jettok.load_jets(options.shards), tokenizer),
    data_collator=jettok.PackingCollator(tokenizer),
    processing_class=tokenizer,
)
# Trainer creates the directory only on rank 0, and another rank may list it earlier.
Path(options.output_directory).mkdir(parents=True, exist_ok=True)
trainer.train(resume_from_checkpoint=get_last_checkpoint(options.output_directory))
trainer.save_model()
if options.push_to:
    trainer.push_to_hub()
