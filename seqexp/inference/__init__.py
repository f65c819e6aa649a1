"""A trained model: load it, predict, read its gates, stream."""
