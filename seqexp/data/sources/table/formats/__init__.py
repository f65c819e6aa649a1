"""Further formats and layouts, each turned into the text or the Sheet that the reader takes."""
