"""What the labels say of each row without the graph: ridge models and a forest, pooled."""
