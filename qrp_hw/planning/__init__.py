"""Prediction of a forecast's error as a function of shots and QPU time."""
