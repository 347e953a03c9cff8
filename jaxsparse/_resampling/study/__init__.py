"""`mccv` and `learning_curve`: methods compared over many splits."""
