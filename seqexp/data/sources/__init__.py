"""The readers: one module for each value of `data=`."""
