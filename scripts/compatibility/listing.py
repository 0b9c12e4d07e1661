"""An interface as a set of facts, which later releases may only add to."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

# A subject, such as a type or a command, and one thing that is true of it.
Fact = tuple[str, str]

# Facts that start with this are demands on the user's code. They may go, but not be added.
REQUIRES = "requires "


def dumps(facts: Iterable[Fact]) -> str:
    return "".join(f"{subject}\t{text}\n" for subject, text in sorted(set(facts)))


def breaks(released: str, current: str) -> Iterator[str]:
    """Says how the listing `current` breaks code that was written against `released`."""
    old, new = _by_subject(released), _by_subject(current)
    for subject, facts in old.items():
        if subject not in new:
            yield f"{subject} is gone"
            continue
        for text in sorted(facts - new[subject]):
            if not text.startswith(REQUIRES):
                yield f"{subject} lost: {text}"
        for text in sorted(new[subject] - facts):
            if text.startswith(REQUIRES):
                yield f"{subject} now {text}"


def _by_subject(listing: str) -> dict[str, set[str]]:
    facts = defaultdict(set)
    for line in listing.splitlines():
        subject, text = line.split("\t")
        facts[subject].add(text)
    return facts
