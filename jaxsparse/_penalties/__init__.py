"""What a solver needs to know of a penalty."""
