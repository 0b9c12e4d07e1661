#!/usr/bin/env python3
"""Checks the manual's links, and runs each page's shell blocks in a scratch directory.

usage: scripts/check-docs.py STREAMBOOK [PAGE...]

docs/contribute/contributing.md has the rules for a page. docs-fixtures.sh makes its files.
"""

import os
import re
import shlex
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PAGE_SECONDS_MAX = 180
DEFAULT_PORT = "7420"

SHELLS = {"sh", "bash", "shell", "console"}
NOT_SHELLS = {"json", "rust", "text", "toml"}
NOT_RUN = re.compile(r"<!-- not run: .+ -->")
EXITS = re.compile(r"# exits (\d)")
ENDLESS = re.compile(r"streambook\s.*(\bserve(?!.*--check-config)|--follow)\b|curl -N", re.DOTALL)
LOOPBACK = re.compile(r"(?:localhost|127\.0\.0\.1):(\d+)")
EXAMPLE_SERVER = re.compile(r"https?://[\w.]+\.example:")
OTHER_HOST = re.compile(r"https?://(?!127\.0\.0\.1:)|\b(?!127\.0\.0\.1\b)(\d+\.){3}\d+\b")


@dataclass
class Block:
    """A fenced block, under the heading whose anchor is `section`."""

    line: int
    section: str
    language: str
    runs: bool
    is_ignored: bool
    lines: list[str] = field(default_factory=list)


@dataclass
class Page:
    """What a Markdown file offers and refers to."""

    name: str
    anchors: set[str] = field(default_factory=set)
    links: list[tuple[int, str]] = field(default_factory=list)
    blocks: list[Block] = field(default_factory=list)


def read_page(path: Path) -> Page:
    page = Page(os.path.relpath(path, ROOT))
    section, previous = "", ""
    block: Block | None = None
    for number, line in enumerate(path.read_text(encoding="utf-8").splitlines(), 1):
        if fence := re.match(r"\s*```(\w*)(.*)", line):
            if block:
                block = None
            else:
                runs = not NOT_RUN.fullmatch(previous)
                block = Block(number, section, fence[1], runs, is_ignored="ignore" in fence[2])
                page.blocks.append(block)
        elif block:
            block.lines.append(line)
        else:
            if heading := re.match(r"#+ (.*)", line):
                section = re.sub(r"[^\w -]", "", heading[1].lower()).replace(" ", "-")
                page.anchors.add(section)
            prose = re.sub(r"`[^`]*`", "", line)
            page.links += [(number, link) for link in re.findall(r"\]\(([^)\s]+)", prose)]
        previous = line
    return page


def broken_links(page: Page) -> Iterator[str]:
    for number, link in page.links:
        if re.match(r"\w+:", link):
            continue
        name, _, anchor = link.partition("#")
        here = ROOT / page.name
        target = here.parent / name if name else here
        if not target.exists():
            yield f"{page.name}:{number}: there is no file {name}"
        elif anchor and anchor not in read_page(target).anchors:
            yield f"{page.name}:{number}: there is no heading for {link}"


def unchecked_blocks(page: Page) -> Iterator[str]:
    has_doctests = f'include_str!("../{page.name}")' in (ROOT / "src/lib.rs").read_text()
    for block in page.blocks:
        if block.language not in SHELLS | NOT_SHELLS:
            yield f"{page.name}:{block.line}: the block names no known language"
        elif block.is_ignored and block.runs:
            yield f"{page.name}:{block.line}: an ignored block needs <!-- not run: REASON -->"
        elif block.language == "rust" and block.runs and not has_doctests:
            yield f"{page.name}:{block.line}: src/lib.rs does not run this page's Rust"


def commands(block: Block) -> Iterator[tuple[int, str]]:
    """Each whole command of a block, with its first line's number."""
    pending: list[str] = []
    for number, line in enumerate(block.lines, block.line + 1):
        if not pending:
            is_output = block.language == "console" and not line.startswith("$ ")
            if is_output or re.match(r"\s*(#|$)", line):
                continue
        pending.append(line.removeprefix("$ "))
        text = "\n".join(pending)
        parsed = subprocess.run(["bash", "-n", "-c", text], capture_output=True, check=False)
        is_last = number == block.line + len(block.lines)
        if is_last or not (line.endswith("\\") or parsed.stderr):
            yield number - len(pending) + 1, text
            pending = []


def free_ports(written: set[str]) -> dict[str, int]:
    """A free port for each written one, so that no command reaches a server that is not ours."""
    with ExitStack() as held:
        bound = {it: held.enter_context(socket.create_server(("127.0.0.1", 0))) for it in written}
        return {it: listener.getsockname()[1] for it, listener in bound.items()}


def steps(page: Page) -> Iterator[str]:
    """The page as lines of bash, which call the functions of docs-fixtures.sh."""
    section = None
    for block in page.blocks:
        if block.language not in SHELLS or not block.runs:
            continue
        if block.section != section:
            section = block.section
            yield f"set_up {shlex.quote(f'{Path(page.name).stem}#{section}')}"
        for number, command in commands(block):
            expected = match[1] if (match := EXITS.search(command)) else "0"
            code = re.sub(r"\s#.*", "", command)
            how = "start" if ENDLESS.search(code) else f"expect {expected}"
            yield f"{how} {shlex.quote(f'{page.name}:{number}')} {shlex.quote(command)}"


def failed_commands(page: Page, streambook: Path) -> Iterator[str]:
    script = "\n".join(steps(page))
    if not script:
        return
    script = EXAMPLE_SERVER.sub("http://127.0.0.1:", script)
    ports = free_ports({DEFAULT_PORT, *LOOPBACK.findall(script)})
    script = LOOPBACK.sub(lambda match: f"127.0.0.1:{ports[match[1]]}", script)
    if OTHER_HOST.search(script):
        yield f"{page.name}: a block that names another host must be marked as not run"
        return
    fixtures = shlex.quote(str(ROOT / "scripts/docs-fixtures.sh"))
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryFile() as output:
        tools = Path(scratch, ".bin")
        tools.mkdir()
        (tools / "streambook").symlink_to(streambook)
        environment = {
            "HOME": scratch,
            "PATH": f"{tools}:{os.environ['PATH']}",
            "STREAMBOOK_LISTEN": f"127.0.0.1:{ports[DEFAULT_PORT]}",
        }
        shell = subprocess.Popen(
            ["bash", "-c", f"source {fixtures}\n{script}\nstop_all"],
            cwd=scratch,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
        try:
            outcome = "failed" if shell.wait(PAGE_SECONDS_MAX) else None
        except subprocess.TimeoutExpired:
            outcome = "did not end"
        finally:
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)
            shell.wait()
        if outcome:
            output.seek(0)
            tail = output.read().decode(errors="replace").splitlines()[-25:]
            yield "\n    ".join([f"{page.name}: its commands {outcome}:", *tail])


def main(arguments: list[str]) -> int:
    if not arguments or not os.access(arguments[0], os.X_OK):
        print(__doc__, file=sys.stderr)
        return 2
    streambook, *paths = (Path(argument).resolve() for argument in arguments)
    failures = 0
    for path in paths or [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]:
        page = read_page(path)
        faults = [*broken_links(page), *unchecked_blocks(page), *failed_commands(page, streambook)]
        print("\n".join(faults) or f"{page.name}: ok", flush=True)
        failures += len(faults)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
