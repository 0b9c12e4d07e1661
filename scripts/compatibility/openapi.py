"""What a client of one OpenAPI document could no longer do under another."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

Json = dict[str, Any]

UPPER_BOUNDS = ("maximum", "maxLength", "maxItems", "maxProperties")
LOWER_BOUNDS = ("minimum", "minLength", "minItems", "minProperties")
NESTED = ("items", "additionalProperties", "propertyNames")
ANNOTATIONS = ("description", "title", "examples", "deprecated", "format")
# Any other keyword that an input gains is taken to narrow it.
UNDERSTOOD = {
    *UPPER_BOUNDS,
    *LOWER_BOUNDS,
    *NESTED,
    *ANNOTATIONS,
    *("type", "enum", "default", "properties", "required"),
}


def breaks(released: Json, current: Json) -> Iterator[str]:
    inputs = _Comparison(released, current, is_input=True)
    outputs = _Comparison(released, current, is_input=False)
    # A generated client names its types after the components, and its modules after the tags.
    for name in released["components"]["schemas"]:
        if name not in current["components"]["schemas"]:
            yield f"the component {name} is gone"
    for path, operations in released["paths"].items():
        for method, old in operations.items():
            route = f"{method.upper()} {path}"
            new = current["paths"].get(path, {}).get(method)
            if new is None:
                yield f"{route} is gone"
                continue
            for key in ("operationId", "x-grant", "x-audience"):
                if old.get(key) != new.get(key):
                    yield f"{route} has another {key}"
            if "tags" in old and old["tags"] != new.get("tags"):
                yield f"{route} has other tags"
            yield from inputs.parts(route, _request_parts(old), _request_parts(new))
            yield from outputs.parts(route, old["responses"], new["responses"])


def _request_parts(operation: Json) -> Json:
    parts = {f"{it['in']} {it['name']}": it for it in operation.get("parameters", [])}
    return parts | ({"body": operation["requestBody"]} if "requestBody" in operation else {})


@dataclass
class _Comparison:
    released: Json
    current: Json
    is_input: bool
    # The pairs of schemas that are being compared, which ends the recursion of a recursive one.
    open_pairs: set[tuple[int, int]] = field(default_factory=set)

    def parts(self, where: str, old: Json, new: Json) -> Iterator[str]:
        """Compares parameters, bodies, responses, media types or headers, by name."""
        for name, part in new.items():
            if self.is_input and part.get("required") and not old.get(name, {}).get("required"):
                yield f"{where} {name} is now required"
        for name in old:
            if name not in new:
                yield f"{where} {name} is gone"
                continue
            before, after = _resolve(self.released, old[name]), _resolve(self.current, new[name])
            for key in ("content", "headers"):
                yield from self.parts(f"{where} {name}", before.get(key, {}), after.get(key, {}))
            if "schema" in before:
                yield from self.schemas(
                    f"{where} {name}", before["schema"], after.get("schema", {})
                )

    def schemas(self, where: str, old: Json, new: Json) -> list[str]:
        """Each alternative of the old schema must live on in some alternative of the new."""
        pair = id(old), id(new)
        if pair in self.open_pairs:
            return []
        self.open_pairs.add(pair)
        before, after = _alternatives(self.released, old), _alternatives(self.current, new)
        problems: list[str] = []
        for one in before:
            candidates = [list(self.alternative(where, one, it)) for it in after]
            closest: list[str] = min(candidates, key=len)
            problems += closest
        old_types = {it.get("type") for it in before}
        if not self.is_input and None not in old_types:
            gained = {it.get("type") for it in after} - old_types
            problems += [f"{where} may now be {it or 'anything'}" for it in gained]
        self.open_pairs.remove(pair)
        return problems

    def alternative(self, where: str, old: Json, new: Json) -> Iterator[str]:
        if new.get("type") not in (old.get("type"), None):
            yield f"{where} can no longer be {old.get('type', 'anything')}"
            return
        if "enum" in new:
            lost = [it for it in old.get("enum", ["any value"]) if it not in new["enum"]]
            yield from (f"{where} can no longer be {it}" for it in lost)
        for name, schema in old.get("properties", {}).items():
            if name in new.get("properties", {}):
                yield from self.schemas(f"{where}.{name}", schema, new["properties"][name])
            else:
                yield f"{where}.{name} is gone"
        for key in NESTED:
            before, after = old.get(key, {}), new.get(key)
            if isinstance(before, dict) and isinstance(after, dict):
                yield from self.schemas(f"{where}[{key}]", before, after)
        old_required, new_required = set(old.get("required", [])), set(new.get("required", []))
        if self.is_input:
            yield from (f"{where}.{it} is now required" for it in new_required - old_required)
            yield from (f"{where} has a new {it}" for it in _narrowed_keywords(old, new))
        else:
            yield from (f"{where}.{it} may now be missing" for it in old_required - new_required)


def _narrowed_keywords(old: Json, new: Json) -> Iterator[str]:
    for key, value in new.items():
        if key in UPPER_BOUNDS:
            is_narrowed = key not in old or value < old[key]
        elif key in LOWER_BOUNDS:
            is_narrowed = key not in old or value > old[key]
        elif key == "default":
            is_narrowed = value != old.get(key, value) and not isinstance(value, dict)
        else:
            is_narrowed = (key not in UNDERSTOOD or value is False) and value != old.get(key)
        if is_narrowed:
            yield key


def _resolve(document: Json, node: Json) -> Json:
    while "$ref" in node:
        reference, node = node["$ref"], document
        for step in reference.split("/")[1:]:
            node = node[step]
    return node


def _alternatives(document: Json, schema: Json) -> list[Json]:
    schema = _resolve(document, schema)
    if choices := schema.get("anyOf") or schema.get("oneOf"):
        return [it for choice in choices for it in _alternatives(document, choice)]
    if "const" in schema:
        schema = dict(schema)
        schema["enum"] = [schema.pop("const")]
    if isinstance(schema.get("type"), list):
        return [schema | {"type": it} for it in schema["type"]]
    return [schema]
