"""What pandas and Hugging Face note in an Arrow schema."""

import json
from typing import Any


def _noted(schema: Any, key: bytes) -> dict[str, Any]:
    return json.loads((schema.metadata or {}).get(key, "{}"))


def index_columns(schema: Any) -> list[str]:
    return [own for own in _noted(schema, b"pandas").get("index_columns", []) if own in schema.names]


def counted_index(schema: Any) -> tuple[str, range] | None:
    """A named index that only counts is described, and not stored."""
    for own in _noted(schema, b"pandas").get("index_columns", []):
        if isinstance(own, dict) and own.get("name") is not None and str(own["name"]) not in schema.names:
            return str(own["name"]), range(own["start"], own["stop"], own["step"])
    return None


def class_names(schema: Any) -> dict[str, list[str]]:
    features = _noted(schema, b"huggingface").get("info", {}).get("features", {})
    return {
        name: own["names"]
        for name, own in features.items()
        if isinstance(own, dict) and own.get("_type") == "ClassLabel"
    }
