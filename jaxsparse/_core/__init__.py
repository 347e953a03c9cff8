"""Status codes, input checks, standardisation and batching, shared by every solver."""
