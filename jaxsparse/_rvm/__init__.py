"""The relevance vector machine, with one prior precision per feature."""
