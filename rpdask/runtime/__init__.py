"""Where tasks run and what they may use: threads, clusters, memory, scratch space and progress."""
