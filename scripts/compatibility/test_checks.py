"""Each kind of break is reported, and each harmless change is not."""

import copy
import json
import lzma
import subprocess
import tempfile
import unittest
from pathlib import Path

from . import commands, listing, openapi, rust_api

HERE = Path(__file__).parent

# A dependency's source before and after, and a part of the report, or None if nothing breaks.
RUST_CHANGES = [
    ("pub fn f() {}", "", "f is gone"),
    ("pub fn f() {}", "#[doc(hidden)] pub fn f() {}", "f is gone"),
    ("pub fn f(_: u8) {}", "pub fn f(_: u16) {}", "lost: fn(u8)"),
    ("pub fn f<T>(_: T) {}", "pub fn f<T: Send>(_: T) {}", "lost: fn<T>"),
    ("pub const fn f() {}", "pub fn f() {}", "lost: const fn"),
    ("pub enum E { A }", "pub enum E { A, B }", "a match arm for B"),
    ("pub enum E { A }", "#[non_exhaustive] pub enum E { A }", "lost: exhaustive"),
    ("pub enum E { A { a: u8 } }", "pub enum E { A { a: u8, b: u8 } }", "the field b"),
    ("pub struct S { pub a: u8 }", "pub struct S { pub a: u8, pub b: u8 }", "the field b"),
    ("pub struct S { pub a: u8 }", "pub struct S { pub a: u8, b: u8 }", "lost: braced literal"),
    ("pub struct S(u8);", "pub struct S(std::rc::Rc<u8>);", "lost: impl marker::Send"),
    ("#[derive(Clone)] pub struct S;", "pub struct S;", "lost: impl clone::Clone"),
    ("pub trait T {}", "pub trait T { fn f(&self); }", "an implementation of f"),
    ("pub trait T { fn f(&self) {} }", "pub trait T { fn f(&self); }", "an implementation of f"),
    ("pub trait T {}", "pub trait T: Send {}", "lost: trait"),
    ("pub fn f() {}", '#[doc = "Unstable: mine."] pub fn f() {}', "f is gone"),
    ("pub mod internal { pub fn f() {} }", "", None),
    ('#[doc = "Unstable: mine."] pub fn f() {}', "", None),
    (
        "pub struct S; pub mod internal { pub trait Internals {} impl Internals for super::S {} }",
        "pub struct S;",
        None,
    ),
    ("pub trait T {}", "pub trait T { fn f(&self) {} }", None),
    ("#[non_exhaustive] pub enum E { A }", "#[non_exhaustive] pub enum E { A, B }", None),
    ("pub struct S { a: u8 }", "pub struct S { a: u8, pub b: u8 }", None),
    ("pub fn f<T: Send>(a: T) {}", "pub fn f<T>(b: T) where T: Send {}", None),
    (
        "pub struct S; pub fn f(_: S) {}",
        "mod m { pub struct S; } pub use m::S; pub fn f(_: S) {}",
        None,
    ),
]

# A path under components/schemas, its new value or None to remove it, and a part of the report.
SCHEMA_CHANGES = [
    ("TableCatalog/properties/connection", None, "connection is gone"),
    ("Policy/required", ["enabled"], "enabled is now required"),
    ("Problem/required", ["status"], "code may now be missing"),
    ("Problem/properties/detail/type", ["string", "null"], "detail may now be null"),
    ("TableCatalogType/enum", ["iceberg"], "can no longer be delta"),
    ("LogIndex/type", "string", "can no longer be integer"),
    ("LogIndex/maximum", 7, "has a new maximum"),
    ("TenantName/pattern", "^a", "has a new pattern"),
    ("Topic", None, "the component Topic is gone"),
    ("Severity", {"type": "string", "const": "error"}, "can no longer be warning"),
    ("Problem/properties/type", {"type": "string", "const": "about:blank"}, None),
    ("TableCatalog/properties/added", {"type": "string"}, None),
    ("Severity/enum", ["info", "warning", "error"], None),
]

HELP = """Usage: streambook [OPTIONS] <NAME>

Arguments:
  <NAME>  Its name

Options:
  -n, --count <N>  How many [default: 1] [env: COUNT=]
      --as <FORM>  How [possible values: csv, table]
"""
HELP_CHANGES = [
    ("--count", "--number", "lost: takes --count"),
    ("-n, ", "    ", "lost: takes -n"),
    ("default: 1", "default: 2", "lost: --count defaults to 1"),
    ("[env: COUNT=]", "", "lost: --count reads COUNT"),
    ("csv, ", "", "lost: --as accepts csv"),
    ("[OPTIONS]", "[OPTIONS] --as <FORM>", "now requires --as"),
    ("<NAME>\n", "<NAME> <MORE>\n", "now requires argument 2"),
    ("<NAME>", "[NAME]", None),
    ("Options:", "Options:\n      --new  Added", None),
]


class Checks(unittest.TestCase):
    def setUp(self):
        self.scratch = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def expect(self, report, part):
        report = "\n".join(report)
        if part is None:
            self.assertEqual(report, "")
        else:
            self.assertIn(part, report)

    def rust_listing(self, sources):
        """Each source is a module of one crate, which another crate re-exports."""
        inner = "".join(f"pub mod m{at} {{ {it} }}" for at, it in enumerate(sources))
        outer = "".join(f"pub use streambook_inner::m{at};" for at in range(len(sources)))
        rustdoc = [HERE / "rustdoc.sh", *rust_api.RUSTDOC_FLAGS]
        for command, name, source in [
            (["rustc", "--emit=metadata"], "streambook_inner", inner),
            (rustdoc, "streambook_inner", inner),
            ([*rustdoc, "-L.", "--extern=streambook_inner"], "streambook", outer),
        ]:
            flags = ["--edition=2024", "--crate-type=lib", "--out-dir=.", "-Awarnings"]
            command = [*command, *flags, f"--crate-name={name}", "-"]
            subprocess.run(command, input=source, text=True, cwd=self.scratch, check=True)
        return listing.dumps(rust_api.Api(self.scratch).facts("streambook"))

    def test_rust_api(self):
        before, after, parts = zip(*RUST_CHANGES, strict=True)
        report = list(listing.breaks(self.rust_listing(before), self.rust_listing(after)))
        for at, part in enumerate(parts):
            with self.subTest(after[at]):
                self.expect([it for it in report if it.startswith(f"streambook::m{at}::")], part)

    def test_openapi(self):
        path = HERE / "../../tests/releases/135b6b4/openapi.json.xz"
        released = json.loads(lzma.decompress(path.read_bytes()))
        for pointer, value, part in SCHEMA_CHANGES:
            current = copy.deepcopy(released)
            node, (*parents, last) = current["components"]["schemas"], pointer.split("/")
            for step in parents:
                node = node[step]
            if value is None:
                del node[last]
            else:
                node[last] = value
            with self.subTest(pointer):
                self.expect(openapi.breaks(released, current), part)

        current = copy.deepcopy(released)
        tenants = current["paths"]["/v1/tenants"]
        del tenants["post"]
        tenants["get"]["parameters"][0] = {"in": "query", "name": "new", "required": True}
        for part in ["POST /v1/tenants is gone", "at_index is gone", "new is now required"]:
            self.expect(openapi.breaks(released, current), part)

        tagged = copy.deepcopy(released)
        tagged["paths"]["/v1/tenants"]["get"]["tags"] = ["access"]
        self.expect(openapi.breaks(released, tagged), None)
        self.expect(openapi.breaks(tagged, released), "has other tags")

    def command_listing(self, text):
        binary = self.scratch / "streambook"
        binary.write_text(f"#!/bin/sh\necho '{text}'\n")
        binary.chmod(0o700)
        return listing.dumps(commands.facts(str(binary)))

    def test_commands(self):
        released = self.command_listing(HELP)
        for old, new, part in HELP_CHANGES:
            with self.subTest(old):
                current = self.command_listing(HELP.replace(old, new))
                self.expect(listing.breaks(released, current), part)
