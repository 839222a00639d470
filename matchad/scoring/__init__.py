"""The decision rule and the metrics. No Lightning."""
