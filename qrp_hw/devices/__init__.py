"""Device descriptions: calibrations, noise channels, noise specifications and job limits."""
