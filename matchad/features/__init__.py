"""The fitted steps from columns to tensors: derive, impute, scale. No Lightning."""
