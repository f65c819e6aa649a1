"""The smallest trial that still learns, drops out and validates."""

TINY = (
    "+exp=recall",
    "data.sequences=20",
    "model.hidden=8",
    "model.dropout=0.1",
    "batching.size=4",
    "trainer.epochs=1",
)
