"""Baselines, protocols, sweeps and statistics, as tables. No matplotlib."""
