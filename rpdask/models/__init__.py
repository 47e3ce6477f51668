"""A fitted model as plain data, and its file format. Nothing here knows Dask or scikit-learn."""
