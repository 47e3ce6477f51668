"""Results as people read them: plots, and the HTML report."""
