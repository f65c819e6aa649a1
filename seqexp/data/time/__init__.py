"""Times: their intervals, their zones, and the calendar as an input."""
