"""Reads the inner loops of the NEON micro-kernels. `python loops.py LIBRARY` lists them all."""

import re
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass

_LINE = re.compile(r"^ *(\w+):\t(\S+)\t?(.*?)[ \t]*(?://.*)?$", re.MULTILINE)
_BRANCH = re.compile(r"b|b\.\w+|[ct]bn?z")
_VECTOR_COPY = re.compile(r"v\d+\.16b, v\d+\.16b")


@dataclass(frozen=True)
class Loop:
    function: str
    instructions: list[tuple[str, str]]  # name, operands

    @property
    def multiply_adds(self) -> int:
        return sum(name == "fmla" for name, _ in self.instructions)

    @property
    def sums(self) -> int:
        return len({text.split(",")[0] for name, text in self.instructions if name == "fmla"})

    @property
    def loads(self) -> int:
        return sum(name.startswith("ld") for name, _ in self.instructions)

    @property
    def copies(self) -> int:
        return sum(
            name == "mov" and bool(_VECTOR_COPY.match(text)) for name, text in self.instructions
        )

    @property
    def stack_uses(self) -> int:
        """A call counts too, since it saves registers there."""
        return sum(
            name in ("bl", "blr") or bool(re.search(r"\bsp\b", text))
            for name, text in self.instructions
        )

    def __str__(self) -> str:
        return (
            f"{self.function}: {len(self.instructions)} instructions, {self.multiply_adds} "
            f"multiply-adds into {self.sums} sums, {self.loads} loads, {self.copies} copies, "
            f"{self.stack_uses} on the stack"
        )


def inner_loops(listing: str) -> Iterator[Loop]:
    """The loops of objdump's listing that have a vector multiply-add, and no jump back inside."""
    for text in listing.split("\n\n"):
        if not (head := re.match(r"\w+ <([^.>]+)", text)):
            continue
        lines = _LINE.findall(text)
        places = {address: i for i, (address, _, _) in enumerate(lines)}
        last_break = -1
        for i, (_, name, operands) in enumerate(lines):
            target = _BRANCH.fullmatch(name) and re.search(r"(\w+) <", operands)
            start = places.get(target[1], i) if target else i
            if last_break < start < i:
                loop = Loop(head[1], [line[1:] for line in lines[start : i + 1]])
                if loop.multiply_adds:
                    yield loop
            if start < i or name in ("b", "br", "ret"):
                last_break = i


def disassemble(path: str) -> str:
    command = ["aarch64-linux-gnu-objdump", "--disassemble", "--no-show-raw-insn", path]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


if __name__ == "__main__":
    print(*inner_loops(disassemble(sys.argv[1])), sep="\n")
