"""One folder for each algorithm, with its loop, its pass and its solver.

Workers import these, so they do without scikit-learn. None asks where its rows are: the engine decides that.
"""
