"""What rows mean: their columns and how cells become features, and their labels."""
