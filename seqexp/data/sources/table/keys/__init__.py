"""Find the layout, the time and the id that `auto` leaves to the file. They rest on all rows, and on no target."""
