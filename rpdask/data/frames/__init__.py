"""From files with named, typed columns (CSV and Parquet) to features."""
