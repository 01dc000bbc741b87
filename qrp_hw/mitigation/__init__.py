"""Error mitigation options, readout error models and zero-noise extrapolation."""
