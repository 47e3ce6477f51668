"""Folders of chunks with a manifest, which appear whole or not at all: on disk or at a URL."""
