"""Predictions against the truth: facts about each jet, the scores that follow from them, and the report."""
