"""One reader for each file format. A reader gives matrices or typed columns, and knows nothing of Dask."""
