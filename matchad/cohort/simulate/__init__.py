"""Simulated cohorts, to try the tool without patient data. They model no real study."""
