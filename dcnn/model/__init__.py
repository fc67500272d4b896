"""The fitted model: its labelled atoms, predictions at listed cells, fold-in, and its file."""
