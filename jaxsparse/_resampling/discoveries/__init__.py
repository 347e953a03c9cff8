"""`select_features`, and its test of each feature given all the others."""
