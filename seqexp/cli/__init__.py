"""The command line: parsing, Hydra's entry, and the exit status."""
