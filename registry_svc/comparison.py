"""Whether all that one schema allows fits another.

Each such claim rests on claims about fields and items. It is examined once and holds until it is
refuted, which settles cycles.
"""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from agent_reach.errors import Violation, pointer
from registry_svc.shapes import KINDS, Shape, Shapes

Step = tuple[str | int, ...]
Finding = tuple[Step, "str | _Claim"]


@dataclass(slots=True, eq=False)
class _Claim:
    """It holds if all that `examine` finds does, or else if one of `options` does."""

    examine: Callable[[], Iterator[Finding]] | None = None
    options: Iterator["_Claim"] | None = None
    findings: list[Finding] = field(default_factory=list)
    dependants: list["_Claim"] = field(default_factory=list)
    refuted: bool = False


class Comparison(ABC):
    """Whether every value of `narrow` fits `wide`."""

    def __init__(self, narrow: Shapes, wide: Shapes) -> None:
        self._narrow, self._wide, self._budget = narrow, wide, wide.budget
        self._claims: dict[object, _Claim] = {}
        self._unexamined: list[_Claim] = []

    def faults(self, name: str) -> Iterator[Violation]:
        """A definition that is used in several places is named at the nearest."""
        root = self._place([self._narrow.root], [self._wide.root], True)
        self._settle()
        waiting, seen, named = deque([(f"/{name}", root)]), {root}, set()
        while waiting:
            path, claim = waiting.popleft()
            for step, found in claim.findings:
                if isinstance(found, str):
                    if (violation := Violation(path + pointer(step), found)) not in named:
                        named.add(violation)
                        yield violation
                elif found.refuted and found not in seen:
                    seen.add(found)
                    waiting.append((path + pointer(step), found))

    def _settle(self) -> None:
        while self._unexamined:
            claim = self._unexamined.pop()
            if claim.examine:
                claim.findings = list(claim.examine())
                self._budget.spend(1 + len(claim.findings))
                stands = True
                for _, found in claim.findings:
                    if isinstance(found, str) or found.refuted:
                        stands = False
                    else:
                        found.dependants.append(claim)
            else:
                stands = self._next_option(claim)
            falling = [] if stands else [claim]
            while falling:
                if not (fallen := falling.pop()).refuted:
                    fallen.refuted = True
                    falling += [each for each in fallen.dependants if not self._next_option(each)]

    def _next_option(self, claim: _Claim) -> bool:
        for option in claim.options or ():
            self._budget.spend()
            claim.findings = claim.findings or [((), option)]  # the likeliest one explains
            if not option.refuted:
                option.dependants.append(claim)
                return True
        return False

    def _claim(self, key: object, examine: Callable[[], Iterator[Finding]]) -> _Claim:
        if key not in self._claims:
            self._claims[key] = _Claim(examine)
            self._unexamined.append(self._claims[key])
        return self._claims[key]

    def _place(self, narrow: list[Any], wide: list[Any], certain: bool) -> _Claim:
        """`certain`: no union lies on the way here, so defaults are filled in."""
        ours, theirs = self._narrow.of(narrow), self._wide.of(wide)
        return self._claim(
            (id(ours), id(theirs), certain), partial(self._fit, ours, theirs, certain)
        )

    def _fit(self, ours: list[Shape], theirs: list[Shape], certain: bool) -> Iterator[Finding]:
        self._budget.spend(len(ours) + len(theirs))
        if any(not shape.parts for shape in theirs) and not any(s.is_exclusive for s in theirs):
            return
        certain = certain and sum(shape.kinds != {"null"} for shape in theirs) == 1
        lost = []
        for kind in KINDS:
            mine = [shape for shape in ours if kind in shape.kinds]
            others = [shape for shape in theirs if kind in shape.kinds]
            if mine and others:
                yield from self._fit_kind(mine, others, kind, certain)
            elif mine:
                lost.append(kind)
        if lost:
            yield (), self._type_change(_words(ours), _words(theirs))

    def _one_of(
        self, mine: Shape, others: Iterator[Shape], kind: str, certain: bool, value: str = ""
    ) -> _Claim:
        def option(other: Shape) -> _Claim:
            examine = partial(self._compare, mine, other, kind, certain, value)
            return self._claim((mine, other, kind, certain, value), examine)

        self._unexamined.append(claim := _Claim(options=map(option, others)))
        return claim

    def _likeliest(self, others: list[Shape], kind: str) -> Callable[[Shape], Iterator[Shape]]:
        """Orders a union's branches by their likeness to a shape, looking no further than asked."""
        if kind != "object" or len(others) == 1:
            return lambda _: iter(others)
        alike: dict[object, list[Shape]] = {}
        for other in others:
            for key in (other.signature, *other.tags.items()):
                alike.setdefault(key, []).append(other)

        def ordered(mine: Shape) -> Iterator[Shape]:
            yield from alike.get(mine.signature, ())
            yield from min((alike[t] for t in mine.tags.items() if t in alike), key=len, default=())
            self._budget.spend(len(others))
            yield from sorted(others, key=lambda other: len(mine.names ^ other.names))

        return ordered

    def _items(self, mine: Shape, other: Shape, certain: bool) -> Iterator[Finding]:
        positions = max(mine.positions, other.positions)
        for position in range(positions + 1):
            step: Step = ("prefixItems", position) if position < positions else ("items",)
            yield step, self._place(mine.item(position), other.item(position), certain)

    def _fit_kind(
        self, mine: list[Shape], others: list[Shape], kind: str, certain: bool
    ) -> Iterator[Finding]:
        ordered = self._likeliest(others, kind)
        for shape in mine:
            yield (), self._one_of(shape, ordered(shape), kind, certain)

    @abstractmethod
    def _type_change(self, narrow: str, wide: str) -> str: ...

    @abstractmethod
    def _compare(
        self, mine: Shape, other: Shape, kind: str, certain: bool, value: str
    ) -> Iterator[Finding]:
        """One alternative against another, for one kind, or for the one value so spelt."""


def _words(shapes: list[Shape]) -> str:
    kinds = {kind for shape in shapes for kind in shape.kinds}
    if len(kinds) == len(KINDS):
        return "anything"
    kinds -= {"integer"} if "number" in kinds else set()
    return " or ".join(kind for kind in KINDS if kind in kinds) or "nothing"
