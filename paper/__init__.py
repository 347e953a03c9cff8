"""Remake the tables and figures of Zanon, Zambonin, Susto and McLoone (2020)."""
