"""The part of JSON Schema that tools rely on: types, required fields and choices.

Anything more is left to the tool, so that an MCP server's own rules are never second-guessed.
"""

from typing import Any

_TYPES: dict[str, tuple[type, ...]] = {
    "string": (str,),
    "integer": (int,),
    "number": (int, float),
    "boolean": (bool,),
    "array": (list,),
    "object": (dict,),
    "null": (type(None),),
}


def allowed_types(schema: Any) -> list[str]:
    """The type names that a schema allows; empty if it does not say."""
    if not isinstance(schema, dict):
        return []
    if isinstance(options := schema.get("anyOf"), list):
        each = [allowed_types(option) for option in options]
        return [name for names in each for name in names] if all(each) else []
    named = schema.get("type", [])
    return [name for name in (named if isinstance(named, list) else [named]) if name in tuple(_TYPES)]


def has_type(value: Any, schema: Any) -> bool:
    names = allowed_types(schema)
    return not names or any(type(value) in _TYPES[name] for name in names)


def properties(schema: Any) -> dict[str, Any]:
    found = schema.get("properties") if isinstance(schema, dict) else None
    return found if isinstance(found, dict) else {}


def required(schema: Any) -> list[str]:
    found = schema.get("required") if isinstance(schema, dict) else None
    return found if isinstance(found, list) else []


def mismatch(value: Any, schema: Any, where: str = "") -> str:
    """A sentence on the first way in which a value does not fit, or an empty string."""
    if not isinstance(schema, dict):
        return ""
    if not has_type(value, schema):
        return f"{where or 'The value'} must be of type {' or '.join(allowed_types(schema))}."
    if isinstance(choices := schema.get("enum"), list) and value not in choices:
        return f"{where} must be one of: {', '.join(map(str, choices))}."
    parts: list[tuple[Any, Any, str]] = []
    if isinstance(value, dict):
        prefix = f"{where}." if where else ""
        if missing := [name for name in required(schema) if name not in value]:
            return f"{prefix}{missing[0]} is missing."
        parts = [(item, properties(schema).get(name), prefix + name) for name, item in value.items()]
    elif isinstance(value, list):
        parts = [(item, schema.get("items"), f"{where}[{n}]") for n, item in enumerate(value)]
    return next(filter(None, (mismatch(*part) for part in parts)), "")
