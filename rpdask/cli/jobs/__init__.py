"""Job files: several commands on one cluster, with a record of each run."""
