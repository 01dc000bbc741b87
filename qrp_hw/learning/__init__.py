"""Preprocessing, the trained readout, metrics and the classical baselines."""
