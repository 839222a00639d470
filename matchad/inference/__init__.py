"""The trained model and its file. No Lightning, torch-geometric or scikit-learn."""
