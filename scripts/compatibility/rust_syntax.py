"""Types and signatures of rustdoc's JSON, written much as in Rust."""

from collections.abc import Iterable
from typing import Any

Json = dict[str, Any]


class Printer:
    """Names a type without its module, so that moving it is no change."""

    def __init__(self, crate: Json) -> None:
        self.paths: Json = crate["paths"]

    def name(self, path: Json) -> str:
        known = self.paths.get(str(path["id"]))
        steps: list[str] = known["path"] if known else ["streambook", path["path"].split("::")[-1]]
        if steps[0].startswith("streambook"):
            return steps[-1]
        # The standard library moves types between its crates, and `io` and `fmt` share names.
        return f"{steps[1] if steps[0] in ('std', 'core', 'alloc') else steps[0]}::{steps[-1]}"

    def path(self, path: Json) -> str:
        return self.name(path) + self.arguments(path["args"])

    def type(self, node: Json) -> str:
        match node:
            case {"resolved_path": path}:
                return self.path(path)
            case {"generic": str(name)} | {"primitive": str(name)} | {"lifetime": str(name)}:
                return name
            case {"type": inner}:
                return self.type(inner)
            case {"const": constant} | {"constant": constant}:
                return str(constant["expr"])
            case {"borrowed_ref": it}:
                words = [it["lifetime"], "mut" if it["is_mutable"] else None, self.type(it["type"])]
                return "&" + " ".join(filter(None, words))
            case {"tuple": items}:
                return f"({self.types(items)})"
            case {"slice": item}:
                return f"[{self.type(item)}]"
            case {"array": it}:
                return f"[{self.type(it['type'])}; {it['len']}]"
            case {"impl_trait": bounds}:
                return f"impl {self.bounds(bounds)}"
            case {"dyn_trait": it}:
                traits = sorted(self.path(each["trait"]) for each in it["traits"])
                return "dyn " + " + ".join(filter(None, [*traits, it["lifetime"]]))
            case {"qualified_path": it}:
                return f"{self.type(it['self_type'])}::{it['name']}"
            case {"function_pointer": it}:
                return f"fn{self.signature(it['sig'])}"
        raise ValueError(f"cannot print the type {node}")

    def types(self, nodes: Iterable[Json]) -> str:
        return ", ".join(map(self.type, nodes))

    def arguments(self, node: Json | None) -> str:
        match node:
            case {"parenthesized": it}:
                return f"({self.types(it['inputs'])}){self._returns(it['output'])}"
            case {"angle_bracketed": it}:
                # Leaving `'_` out means the same as writing it.
                written = [self.type(each) for each in it["args"] if each != {"lifetime": "'_"}]
                return _angled([*written, *map(self._constraint, it["constraints"])])
        return ""

    def bounds(self, bounds: list[Json]) -> str:
        return " + ".join(sorted(map(self._bound, bounds)))

    def generics(self, generics: Json) -> str:
        """The parameters and their bounds, be those written inline or after `where`."""
        names, clauses = [], []
        for parameter in generics["params"]:
            kind = parameter["kind"].get("type", {})
            # An `impl Trait` argument is printed in its own place.
            if not kind.get("is_synthetic"):
                default = f" = {self.type(kind['default'])}" if kind.get("default") else ""
                names.append(parameter["name"] + default)
                clauses += [
                    f"{parameter['name']}: {self._bound(it)}" for it in kind.get("bounds", [])
                ]
        for predicate in generics["where_predicates"]:
            if it := predicate.get("bound_predicate"):
                clauses += [
                    f"{self.type(it['type'])}: {self._bound(each)}" for each in it["bounds"]
                ]
        return _angled([*names, *sorted(clauses)])

    def signature(self, signature: Json) -> str:
        inputs = self.types(type_ for _name, type_ in signature["inputs"])
        return f"({inputs}){self._returns(signature['output'])}"

    def _returns(self, output: Json | None) -> str:
        return f" -> {self.type(output)}" if output else ""

    def _bound(self, bound: Json) -> str:
        match bound:
            case {"trait_bound": it}:
                return ("?" if it["modifier"] == "maybe" else "") + self.path(it["trait"])
            case {"outlives": str(lifetime)}:
                return lifetime
        return "use" + _angled([name for it in bound["use"] for name in it.values()])

    def _constraint(self, constraint: Json) -> str:
        binding = constraint["binding"]
        if "equality" in binding:
            return f"{constraint['name']} = {self.type(binding['equality'])}"
        return f"{constraint['name']}: {self.bounds(binding['constraint'])}"


def _angled(items: list[str]) -> str:
    return f"<{', '.join(items)}>" if items else ""
