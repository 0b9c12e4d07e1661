"""The public Rust API, read from rustdoc's JSON, with re-exports followed from crate to crate."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .listing import REQUIRES, Fact
from .rust_syntax import Json, Printer

# Hidden items are included because an enum with a hidden variant is not exhaustive.
RUSTDOC_FLAGS = ("-Zunstable-options", "--output-format=json", "--document-hidden-items")
# The compiler's own traits cannot be named on stable Rust.
# docs/reference/stability.md exempts strum's.
UNSTABLE_TRAITS = (
    "marker::Freeze",
    "marker::StructuralPartialEq",
    "marker::UnsafeUnpin",
    "clone::TrivialClone",
    "strum::",
)
# Only Streambook implements these.
SEALED_TRAITS = ("RowSource",)


class Crate:
    def __init__(self, document: Json) -> None:
        self.document = document
        self.print = Printer(document)
        own = {key: it for key, it in document["paths"].items() if it["crate_id"] == 0}
        self.ids = {(it["kind"], *it["path"]): key for key, it in own.items()}

    def item(self, id_: int | str) -> Json:
        item: Json = self.document["index"][str(id_)]
        return item

    def visible(self, ids: list[int | None]) -> list[Json]:
        items = [self.item(it) for it in ids if it is not None]
        return [it for it in items if not _is_unstable(it)]


class Api:
    """The crates whose JSON is in one directory."""

    def __init__(self, directory: Path) -> None:
        files = directory.glob("*.json")
        self.crates = {it.stem: Crate(json.loads(it.read_bytes())) for it in files}

    def facts(self, name: str) -> Iterator[Fact]:
        crate = self.crates[name]
        return self._item(crate, name, crate.item(crate.document["root"]))

    def _item(self, crate: Crate, path: str, item: Json) -> Iterator[Fact]:
        [(kind, inner)] = item["inner"].items()
        if kind == "module":
            yield path, "module"
            yield from self._members(crate, path, inner["items"])
        elif kind in ("struct", "enum"):
            yield path, kind + crate.print.generics(inner["generics"])
            if kind == "struct":
                yield from _fields(crate, path, item, inner["kind"])
            else:
                yield from _variants(crate, path, item)
            for impl in crate.visible(inner["impls"]):
                yield from _impl(crate, path, impl["inner"]["impl"])
        elif kind == "trait":
            yield from _trait(crate, path, item)
        else:
            yield from ((path, text) for text in _declaration(crate, item))

    def _members(self, crate: Crate, path: str, ids: list[int | None]) -> Iterator[Fact]:
        for member in crate.visible(ids):
            if use := member["inner"].get("use"):
                yield from self._reexport(crate, path, use)
            else:
                yield from self._item(crate, f"{path}::{member['name']}", member)

    def _reexport(self, crate: Crate, parent: str, use: Json) -> Iterator[Fact]:
        path, id_ = f"{parent}::{use['name']}", str(use["id"])
        if id_ not in crate.document["index"]:
            target = crate.document["paths"][id_]
            home = self.crates.get(target["path"][0])
            if home is None:
                yield path, f"re-export of {target['path'][0]}::{target['path'][-1]}"
                return
            crate, id_ = home, home.ids[(target["kind"], *target["path"])]
        item = crate.item(id_)
        if _is_unstable(item):
            return
        if use["is_glob"]:
            yield from self._members(crate, parent, item["inner"]["module"]["items"])
        else:
            yield from self._item(crate, path, item)


def _is_unstable(item: Json) -> bool:
    """A variant or a trait's method cannot move to `internal`, so its documentation marks it."""
    return (
        ("module" in item["inner"] and item["name"] == "internal")
        or (item["docs"] or "").startswith("Unstable:")
        or {"other": "#[doc(hidden)]"} in item["attrs"]
    )


def _is_unstable_trait(name: str) -> bool:
    return name.startswith(UNSTABLE_TRAITS) or name.endswith("Internals")


def _declaration(crate: Crate, item: Json) -> Iterator[str]:
    show = crate.print
    match item["inner"]:
        case {"function": it}:
            words = [word for word in ("async", "unsafe") if it["header"][f"is_{word}"]]
            yield (
                " ".join([*words, "fn"]) + show.generics(it["generics"]) + show.signature(it["sig"])
            )
            if it["header"]["is_const"]:
                yield "const fn"
        case {"constant": it} | {"assoc_const": it} | {"static": it}:
            yield f"constant of {show.type(it['type'])}"
        case {"type_alias": it} | {"assoc_type": it}:
            value = (
                f" = {show.type(it['type'])}" if it["type"] else f": {show.bounds(it['bounds'])}"
            )
            yield f"type{show.generics(it['generics'])}{value}"
        case {"macro": _}:
            yield "macro"
        case _:
            raise ValueError(f"cannot list the item {item}")


def _fields(crate: Crate, path: str, item: Json, kind: Any) -> Iterator[Fact]:
    """The fields of a struct or of a variant."""
    ids: list[int | None] = []
    shape, has_private = "unit", False
    match kind:
        case {"plain": it} | {"struct": it}:
            ids, shape, has_private = it["fields"], "braced", it["has_stripped_fields"]
        case {"tuple": ids}:
            shape = "tuple"
    fields = crate.visible(ids)
    for field in fields:
        yield path, f"field {field['name']}: {crate.print.type(field['inner']['struct_field'])}"
    if not has_private and len(fields) == len(ids) and "non_exhaustive" not in item["attrs"]:
        yield path, f"{shape} literal"
        yield from ((path, f"{REQUIRES}the field {it['name']}") for it in fields)


def _variants(crate: Crate, path: str, item: Json) -> Iterator[Fact]:
    enum = item["inner"]["enum"]
    variants = crate.visible(enum["variants"])
    for variant in variants:
        inner = f"{path}::{variant['name']}"
        yield inner, "variant"
        yield from _fields(crate, inner, variant, variant["inner"]["variant"]["kind"])
    if len(variants) == len(enum["variants"]) and "non_exhaustive" not in item["attrs"]:
        yield path, "exhaustive"
        yield from ((path, f"{REQUIRES}a match arm for {it['name']}") for it in variants)


def _trait(crate: Crate, path: str, item: Json) -> Iterator[Fact]:
    trait, show = item["inner"]["trait"], crate.print
    keyword = "unsafe trait" if trait["is_unsafe"] else "trait"
    yield path, f"{keyword}{show.generics(trait['generics'])}: {show.bounds(trait['bounds'])}"
    if trait["is_dyn_compatible"]:
        yield path, "dyn compatible"
    for member in crate.visible(trait["items"]):
        yield from ((f"{path}::{member['name']}", it) for it in _declaration(crate, member))
    for member in map(crate.item, trait["items"]):
        match member["inner"]:
            case (
                {"function": {"has_body": False}}
                | {"assoc_const": {"value": None}}
                | {"assoc_type": {"type": None}}
            ) if item["name"] not in SEALED_TRAITS:
                yield path, f"{REQUIRES}an implementation of {member['name']}"
    for impl in trait["implementations"]:
        inner = crate.item(impl)["inner"]["impl"]
        # The rest are listed with their types, which may be hidden.
        if "resolved_path" not in inner["for"] or "::" in show.name(inner["for"]["resolved_path"]):
            yield from _impl(crate, path, inner)


def _impl(crate: Crate, path: str, impl: Json) -> Iterator[Fact]:
    show, members = crate.print, crate.visible(impl["items"])
    if impl["blanket_impl"] or impl["is_negative"]:
        return
    generics, target = show.generics(impl["generics"]), show.type(impl["for"])
    if impl["trait"] is None:
        for member in members:
            context = f" in impl{generics} {target}" if generics or "<" in target else ""
            yield from (
                (f"{path}::{member['name']}", it + context) for it in _declaration(crate, member)
            )
    elif not _is_unstable_trait(show.name(impl["trait"])):
        header = f"impl{generics} {show.path(impl['trait'])} for {target}"
        yield path, header
        for member in members:
            if "assoc_type" in member["inner"]:
                yield from (
                    (path, f"{header}: {member['name']} {it}") for it in _declaration(crate, member)
                )
