"""Progression and attributions, as tables. No matplotlib."""
