"""A stored run: its format, writing it, opening it, and trust."""
