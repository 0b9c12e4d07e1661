#!/usr/bin/env python3
"""Prints the licences and notices of everything that is linked into the command."""

import json
import re
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
LICENCE_FILE = re.compile(r"(?i)(licen[cs]e|copying|copyright|notice)(?!.*\.(rs|py|h|c)$)")
PREFACE = """\
The streambook command contains the Rust standard library (MIT OR Apache-2.0), the crates below, and
the C and C++ libraries that those bundle, such as RocksDB. It may contain GCC's libstdc++, under
the GCC Runtime Library Exception. Where there is a choice of licences, the GPL is never taken.
"""


def cargo(*arguments: str) -> str:
    return subprocess.check_output(["cargo", *arguments, "--locked"], cwd=ROOT, text=True)


def main() -> None:
    tree = cargo("tree", "-p", "streambook-cli", "--edges=normal,no-proc-macro", "--prefix=none")
    linked = {" ".join(line.split()[:2]) for line in tree.splitlines()}
    metadata = json.loads(cargo("metadata", "--format-version=1", "--filter-platform=host-tuple"))

    lines = [PREFACE]
    files_by_text: defaultdict[str, list[str]] = defaultdict(list)
    for package in metadata["packages"]:
        crate = f"{package['name']} v{package['version']}"
        if crate not in linked or package["source"] is None:
            continue
        lines.append(f"{crate}: {package['license']}, {package['repository'] or 'crates.io'}")
        directory = Path(package["manifest_path"]).parent
        for file in sorted(directory.rglob("*")):
            if LICENCE_FILE.match(file.name) and file.is_file():
                text = file.read_text(encoding="utf-8", errors="replace").strip()
                files_by_text[text].append(f"{crate}: {file.relative_to(directory)}")

    for text, files in files_by_text.items():
        lines += ["", "=" * 100, *files, "-" * 100, text]
    sys.stdout.buffer.write("\n".join([*lines, ""]).encode())


if __name__ == "__main__":
    main()
