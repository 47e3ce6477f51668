"""The algorithms. Each is a loop of passes over the rows, with a small solve on the driver in between."""
