"""The decision rule, the metrics and their intervals. No Lightning."""
