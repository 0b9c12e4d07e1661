"""The commands and flags of a binary, read from its help."""

import re
import subprocess
from collections.abc import Iterator

from .listing import REQUIRES, Fact

# The columns of `-h` are at least two spaces apart, or else the description has a line of its own.
ENTRY = re.compile(r"^ {2,6}(\S+(?: \S+)*)(.*(?:\n {10}.*)*)", re.MULTILINE)


def facts(binary: str, words: tuple[str, ...] = ()) -> Iterator[Fact]:
    # The help would show the values of variables that are set.
    text = subprocess.check_output([binary, *words, "-h"], text=True, env={})
    command = " ".join(["streambook", *words])
    yield command, "exists"
    for section in text.split("\n\n"):
        heading, _, entries = section.partition("\n")
        if heading.startswith("Usage: "):
            yield from ((command, REQUIRES + it) for it in _required(heading))
        elif heading.endswith(":") and entries.lstrip()[:1].isalpha():
            # Commands stand under several headings. No flag or argument starts with a letter.
            for name, _ in ENTRY.findall(entries):
                if name != "help":
                    yield from facts(binary, (*words, name))
        elif heading.endswith(":"):
            for number, (syntax, description) in enumerate(ENTRY.findall(entries), start=1):
                yield from ((command, it) for it in _parameter(number, syntax, description))


def _required(usage: str) -> Iterator[str]:
    usage = re.sub(r"(--[\w-]+) <[^>]*>", r"\1", usage)
    usage, choices = re.subn(r"<\S*\|\S*>", "", usage)
    yield from (f"choice {number + 1}" for number in range(choices))
    yield from re.findall(r"--[\w-]+", usage)
    yield from (f"argument {number + 1}" for number in range(usage.count(" <")))


def _parameter(number: int, syntax: str, description: str) -> Iterator[str]:
    flags = re.findall(r"(?:^| )(--?[\w-]+)", syntax)
    name = flags[-1] if flags else f"argument {number}"
    takes = " with a value" if flags and "<" in syntax else ""
    yield from (f"takes {it}{takes}" for it in flags or [name])
    if syntax.endswith("..."):
        yield f"{name} repeats"
    # A default of several words is a description, and may be reworded.
    for default in re.findall(r"\[default: (\S+)\]", description):
        yield f"{name} defaults to {default}"
    for variable in re.findall(r"\[env: (\w+)", description):
        yield f"{name} reads {variable}"
    for values in re.findall(r"\[possible values: (.*?)\]", description):
        yield from (f"{name} accepts {value}" for value in values.split(", "))
