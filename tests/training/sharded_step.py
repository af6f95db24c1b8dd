"""For torchrun: compares a backward pass with each layer sharded, as by Trainer's FSDP, with an unsharded one."""

import sys

import torch
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

import jettok

mesh = init_device_mesh("cpu", (2,))
jets = list(jettok.load_jets(sys.argv[1]).take(8))
collate = jettok.PackingCollator(jettok.JetTokenizer.from_pretrained(jettok.pretrained_path()))
batches = [collate(jets[:4]), collate(jets[4:])]
unsharded = jettok.JetTreeForConditionalGeneration.from_pretrained(jettok.pretrained_path()).train()
sharded = jettok.JetTreeForConditionalGeneration.from_pretrained(jettok.pretrained_path()).train()
for module in [module for module in sharded.modules() if type(module).__name__ in sharded._no_split_modules]:
    fully_shard(module, mesh=mesh)
fully_shard(sharded, mesh=mesh)

sharded(**batches[mesh.get_rank()]).loss.backward()
(sum(unsharded(**batch).loss for batch in batches) / 2).backward()
for weight, expected in zip(sharded.parameters(), unsharded.parameters(), strict=True):
    torch.testing.assert_close(weight.grad.full_tensor(), expected.grad, atol=1e-5, rtol=1e-3)
print("the gradients agree")
torch.distributed.destroy_process_group()
