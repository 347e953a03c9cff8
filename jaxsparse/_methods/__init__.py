"""Methods that are built on the path's solver."""
