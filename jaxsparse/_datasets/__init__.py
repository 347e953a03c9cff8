"""Simulated designs and public data sets."""
