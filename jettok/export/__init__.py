"""Exports a tagger as a graph that runs without jettok."""
