"""Scores and calibration of predictions for rows that their model has not seen."""
