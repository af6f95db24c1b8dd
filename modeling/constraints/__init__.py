"""Constraints on generation: which tokens keep a tree grammatical and physically possible."""
