"""From the typed columns of a CSV or Parquet file to features."""
