"""The data of the examples. It ships in the package, so that they run from any folder."""
