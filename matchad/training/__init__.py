"""Masks, folds, the DataModule and the LightningModule."""
