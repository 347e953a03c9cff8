"""The penalised path: its problem, plan, outer loop, certificate and derivative."""
