"""The DataModule, the LightningModules and the Trainer."""
