"""Finds the loops in a GPU's assembly, and counts what is in them."""

import re
from collections.abc import Iterator
from dataclasses import dataclass


@dataclass(frozen=True)
class Dialect:
    """Regular expressions for one vendor's assembly."""

    noise: str  # comments, addresses and directives
    multiply_add: str  # of floats
    no_return: str  # an instruction after which the next one does not run


@dataclass(frozen=True)
class Loop:
    """One pass through a loop, without the loops inside it. Both sides of a branch count."""

    instructions: int = 0
    multiply_adds: int = 0
    text: str = ""


def busiest_loop(assembly: str, dialect: Dialect) -> Loop:
    """The innermost loop with the most multiply-adds, or an empty one if no such loop has any."""
    lines = [re.sub(dialect.noise, "", line).strip() for line in assembly.splitlines()]
    lines = [line for line in lines if line]
    bodies = list(_bodies(lines, dialect))
    loops = [Loop()]
    for body in bodies:
        if any(inner < body for inner in bodies):
            continue
        text = "\n".join(lines[i] for i in sorted(body))
        # AMD writes two operations that issue together on one line, with `::` between them.
        count = sum(1 + lines[i].count("::") for i in body if not lines[i].endswith(":"))
        loops.append(Loop(count, len(re.findall(dialect.multiply_add, text)), text))
    return max(loops, key=lambda loop: loop.multiply_adds)


def _bodies(lines: list[str], dialect: Dialect) -> Iterator[set[int]]:
    """The lines of each loop. A jump backwards need not close one, since compilers reorder."""
    labels = {line[:-1]: i for i, line in enumerate(lines) if line.endswith(":")}
    sources: list[list[int]] = [[] for _ in range(len(lines) + 1)]
    reached, ahead = {0}, [0] if lines else []
    while ahead:
        i = ahead.pop()
        words = [] if lines[i].endswith(":") else re.findall(r"[\w.$]+", lines[i])
        targets = {labels[word] for word in words if word in labels}
        if i + 1 < len(lines) and not re.match(dialect.no_return, lines[i]):
            targets.add(i + 1)
        for target in targets:
            sources[target].append(i)
        ahead += targets - reached
        reached |= targets

    for head in labels.values():
        body: set[int] = set()
        for source in sources[head]:
            # The jump closes a loop if the only way to it leads through the head.
            before, ahead = {head, source}, [source]
            while ahead and (head == 0 or 0 not in before):
                new = set(sources[ahead.pop()]) - before
                before |= new
                ahead += new
            if head == 0 or 0 not in before:
                body |= before
        if body:
            yield body
