"""Linear algebra, control flow, derivatives and statuses, for any solver."""
