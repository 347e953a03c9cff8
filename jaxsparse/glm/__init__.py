"""Penalised generalised linear models: the lasso, the elastic net and ridge."""
