"""Stored jets to training batches: streaming, augmentation, packing and the collator."""
