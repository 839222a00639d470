"""Layers and losses on tensors. No Lightning and no pandas."""
