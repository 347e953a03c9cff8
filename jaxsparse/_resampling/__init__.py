"""Procedures that fit a `Model` many times. Each has its function and its result together."""
