"""One run, from its set-up or resume to its figures and test score."""
