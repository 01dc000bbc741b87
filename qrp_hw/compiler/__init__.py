"""Lay out, translate and schedule one reservoir step for a device."""
