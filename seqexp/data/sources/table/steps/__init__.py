"""From rows to the steps of sequences."""
