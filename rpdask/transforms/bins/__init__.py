"""Random binning: a table's columns become *fields* of small codes, and *terms* over those become indicators."""
