"""The file readers and the zarr store."""
