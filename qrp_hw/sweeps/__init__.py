"""Resumable grids of forecasts."""
