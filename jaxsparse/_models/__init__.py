"""Each method's function, its `Model`, and its result."""
