"""Forecasts of a person's later stage, from their visits so far."""
