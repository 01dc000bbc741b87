"""Forecasts, saved models and scikit-learn estimators."""
