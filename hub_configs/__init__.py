"""Model sizes, generation settings and the model card template."""
