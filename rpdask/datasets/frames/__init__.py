"""From the typed columns of any table to features."""
