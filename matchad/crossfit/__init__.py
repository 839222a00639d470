"""Cross-fitting: folds, what each fold's model may learn from, and its results. No Lightning."""
