"""Compiling, devices, memory, batching and checkpoints."""
