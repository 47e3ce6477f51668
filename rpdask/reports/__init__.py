"""Results as people and other tools read them: plots, the HTML report and tables."""
