"""What users pass as data: `Dataset`, its subsets, and the way from files and arrays to stores."""
