"""The experiments of both sources, drawn with rpdask itself."""
