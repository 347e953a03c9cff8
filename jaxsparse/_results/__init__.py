"""What many results share: linear predictors, held-out rows and summaries."""
