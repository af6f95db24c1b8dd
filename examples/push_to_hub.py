"""Push a checkpoint to the Hub and load it back. Usage: python push_to_hub.py CHECKPOINT_DIRECTORY you/name"""

import sys
from pathlib import Path

import torch
from huggingface_hub import upload_file
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

import jettok  # noqa: F401  (registers with the Auto classes)

checkpoint_directory, repo_id = sys.argv[1:]
model = AutoModelForSeq2SeqLM.from_pretrained(checkpoint_directory)
tokenizer = AutoTokenizer.from_pretrained(checkpoint_directory)
model.push_to_hub(repo_id, private=True)
tokenizer.push_to_hub(repo_id)
model_card_path = Path(checkpoint_directory) / "README.md"
upload_file(path_or_fileobj=model_card_path, path_in_repo="README.md", repo_id=repo_id)

torch.testing.assert_close(AutoModelForSeq2SeqLM.from_pretrained(repo_id).state_dict(), model.state_dict())
if AutoTokenizer.from_pretrained(repo_id).definition != tokenizer.definition:
    sys.exit(f"the tokenizer in {repo_id} differs from the one in {checkpoint_directory}")
print(f"{repo_id} holds the same weights and tokens")
