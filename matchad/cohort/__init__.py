"""Files into a ``Cohort``: features, labels, groups and an account of rows. No torch."""
