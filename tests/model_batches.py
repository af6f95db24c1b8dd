"""Batches and gradients for the model's tests."""

import torch

import jettok


def make_padded_batch(tokenizer, jets, **options):
    return tokenizer(jets, text_target=jets, padding=True, return_tensors="pt", **options)


def make_packed_batch(tokenizer, jets):
    return jettok.PackingCollator(tokenizer)(jets.tolist())


def compute_gradients(model, loss):
    return torch.cat([gradient.flatten() for gradient in torch.autograd.grad(loss, list(model.parameters()))]).cpu()


def create_model_with_direct_heads(**settings):
    torch.manual_seed(0)
    config = jettok.JetTreeConfig(hidden_size=32, intermediate_size=64, direct_heads=True, **settings)
    return jettok.JetTreeForConditionalGeneration(config)
