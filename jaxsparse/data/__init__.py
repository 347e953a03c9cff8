"""Simulated designs and data files."""
