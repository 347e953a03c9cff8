"""The user's arguments: frames, labels and missing values, checked once, on the host."""
