"""Small problems, solved in memory."""
