#!/usr/bin/env python3
"""Checks that the Rust API, the HTTP API and the command line keep all that each release offered.

The baselines are under tests/releases. docs/reference/stability.md says what is promised.
"""

import argparse
import json
import lzma
import os
import subprocess
import sys
import tempfile
import urllib.request
from collections.abc import Iterator
from pathlib import Path

from compatibility import commands, listing, openapi, rust_api
from compatibility.rust_syntax import Json

ROOT = Path(__file__).resolve().parent.parent
RELEASES = ROOT / "tests/releases"
STORES = "stores.tar.xz"
# The stable crates are all the other libraries that are published.
INTERNAL_PACKAGES = (
    "streambook-client",
    "streambook-data",
    "streambook-log",
    "streambook-operations",
    "streambook-projector",
    "streambook-sync",
    "streambook-text",
)


def cargo_metadata() -> Json:
    command = ["cargo", "metadata", "--no-deps", "--format-version=1"]
    metadata: Json = json.loads(subprocess.check_output(command, cwd=ROOT))
    return metadata


def run_rustdoc() -> Path:
    """Documents the whole workspace, so that what `./x lint` has compiled is used again."""
    environment = os.environ | {
        "RUSTDOC": str(ROOT / "scripts/compatibility/rustdoc.sh"),
        "RUSTDOCFLAGS": " ".join(rust_api.RUSTDOC_FLAGS),
    }
    command = ["./x", "cargo", "doc", "--quiet", "--workspace", "--no-deps", "--lib"]
    subprocess.run(command, cwd=ROOT, env=environment, check=True)
    return Path(cargo_metadata()["target_directory"]) / "doc"


def rust_facts(rustdoc: Path) -> Iterator[listing.Fact]:
    api = rust_api.Api(rustdoc)
    for package in cargo_metadata()["packages"]:
        is_library = any("lib" in target["kind"] for target in package["targets"])
        if is_library and package["publish"] != [] and package["name"] not in INTERNAL_PACKAGES:
            crate = package["name"].replace("-", "_")
            yield from api.facts(crate)
            for feature in package["features"]:
                yield crate, f"feature {feature}"
            for feature in package["features"].get("default", []):
                yield crate, f"feature {feature} by default"


def openapi_document(binary: str) -> str:
    with tempfile.TemporaryDirectory() as scratch:
        command = [binary, "--dir", scratch, "--json", "serve", "--listen", "127.0.0.1:0"]
        environment = {"STREAMBOOK_LOG": "error"}
        with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment) as server:
            try:
                assert server.stdout
                url = json.loads(server.stdout.readline())["url"]
                direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
                return str(direct.open(f"{url}/openapi.json").read(), "utf-8")
            finally:
                server.terminate()


def breaks(release: Path, current: dict[str, str]) -> Iterator[str]:
    for name, text in current.items():
        released = lzma.decompress((release / f"{name}.xz").read_bytes()).decode()
        if name.endswith(".json"):
            yield from openapi.breaks(json.loads(released), json.loads(text))
        else:
            yield from listing.breaks(released, text)


def record(release: Path, current: dict[str, str], binary: str) -> None:
    """Replaces nothing. Stores are recorded when their format is fixed, which may be earlier."""
    release.mkdir(exist_ok=True)
    for name, text in current.items():
        with lzma.open(release / f"{name}.xz", "x") as file:
            file.write(text.encode())
    if not (release / STORES).exists():
        write_stores = ROOT / "scripts/compatibility/write-stores.sh"
        subprocess.run([write_stores, binary, release / STORES], check=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", help="a build of the command line")
    parser.add_argument("--record", metavar="RELEASE", help="add the baseline of a new release")
    parser.add_argument("--rustdoc", type=Path, metavar="DIR", help="rustdoc's JSON, already made")
    arguments = parser.parse_args()
    binary = os.path.abspath(arguments.binary)
    current = {
        "rust-api.txt": listing.dumps(rust_facts(arguments.rustdoc or run_rustdoc())),
        "commands.txt": listing.dumps(commands.facts(binary)),
        "openapi.json": openapi_document(binary),
    }

    if arguments.record:
        record(RELEASES / arguments.record, current, binary)
        return 0

    status = 0
    for release in sorted(RELEASES.iterdir()):
        if [it.name for it in release.iterdir()] == [STORES]:
            print(f"{release.name} has only stores, and no API to compare with")
            continue
        problems = list(breaks(release, current))
        print(*problems, f"{len(problems)} breaking changes since {release.name}", sep="\n")
        status |= bool(problems)
    return status


if __name__ == "__main__":
    sys.exit(main())
