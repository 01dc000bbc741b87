"""Measures of concentration, memory and distinguishability."""
