"""A trained model in the formats of other programs, and the way back."""
