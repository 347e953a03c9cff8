"""Folds and splits, and what is run on them: cross-validation, the study, stability."""
