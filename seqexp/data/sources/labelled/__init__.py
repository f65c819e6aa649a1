"""Labelled text: rows with a text and its label, and CoNLL files with a tag for each word."""
