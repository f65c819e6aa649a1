"""Three ways to unroll a cell over a window: the `reference` loop, `xla`, and `native` code for a CPU."""
