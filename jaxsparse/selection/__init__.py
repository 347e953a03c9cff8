"""Resampling: cross-validation and the Monte Carlo study."""
