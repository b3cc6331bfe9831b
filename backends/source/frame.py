"""One function of a source file: its parameters, and how it reads and writes elements."""

from collections.abc import Sequence
from typing import NamedTuple

from circuitc.backends.kernels.elementwise import Emitter
from circuitc.backends.kernels.facts import ZERO, Facts
from circuitc.backends.rings.base import Element, Ring
from circuitc.backends.rings.builder import Value
from circuitc.backends.source.builder import TYPES, SourceBuilder
from circuitc.backends.source.language import Function, Language, Parameter

Terms = Sequence[tuple[Value, int]]  # indices, each with its stride in elements


class Storage(NamedTuple):
    """Word `start + element × spacing + places[part]` of an array holds a part. None is not stored."""

    array: str
    start: int
    spacing: int
    places: tuple[int | None, ...]
    facts: Facts
    control: bool


def side_by_side(array: str, facts: Facts, control: bool, spacing: int | None = None) -> Storage:
    """As callers hold their arrays: each element is whole, zeros included."""
    return Storage(array, 0, spacing or len(facts), tuple(range(len(facts))), facts, control)


def in_planes(array: str, start: int, size: int, facts: Facts, control: bool) -> Storage:
    """One part of every element after another, so that loops over elements can be vectorised."""
    before = [len(facts[:part]) - facts[:part].count(ZERO) for part in range(len(facts))]
    places = tuple(None if fact == ZERO else count * size for fact, count in zip(facts, before))
    return Storage(array, start, 1, places, facts, control)


class Frame(Emitter):
    builder: SourceBuilder

    def __init__(self, ring: Ring, language: Language, builder: SourceBuilder | None = None) -> None:
        super().__init__(ring, builder or SourceBuilder(language))
        self.word = ring.word
        self.parameters: dict[str, Parameter] = {}

    def _word_and_type(self, control: bool) -> tuple[str, str]:
        return ("i64", "int64") if control else (self.word, TYPES[self.word])

    def use(self, storage: Storage, is_written: bool = False) -> None:
        """Make the array of `storage` a parameter."""
        if is_written or storage.array not in self.parameters:
            type = self._word_and_type(storage.control)[1]
            self.parameters[storage.array] = Parameter(storage.array, type, is_written)

    def load(self, storage: Storage, terms: Terms = (), element: int = 0) -> Element:
        self.use(storage)
        scaled, start = _in_words(storage, terms, element)
        return tuple(
            None
            if fact == ZERO or place is None
            else self.builder.load(
                storage.array, scaled, start + place, *self._word_and_type(storage.control)
            )
            for fact, place in zip(storage.facts, storage.places)
        )

    def store(self, storage: Storage, value: Element, terms: Terms = (), element: int = 0) -> None:
        self.use(storage, is_written=True)
        scaled, start = _in_words(storage, terms, element)
        zero, type = self.arithmetic(storage.control).zero_word(), self._word_and_type(storage.control)[1]
        for part, place in zip(value, storage.places):
            if place is not None:
                self.builder.store(storage.array, scaled, start + place, part or zero, type)

    def function(self, summary: str = "", role: str = "kernel") -> Function:
        builder = self.builder
        return Function(tuple(self.parameters.values()), builder.lines(), builder.can_fail, role, summary)


def _in_words(storage: Storage, terms: Terms, element: int) -> tuple[Terms, int]:
    scaled = [(index, stride * storage.spacing) for index, stride in terms]
    return scaled, storage.start + element * storage.spacing


class Functions:
    """The functions of one file. Equal ones are defined once."""

    def __init__(self, language: Language) -> None:
        self.language = language
        self.names: dict[Function, str] = {}

    def add(self, kind: str, function: Function) -> str:
        return self.names.setdefault(function, f"{kind}_{len(self.names)}")

    def definitions(self) -> list[str]:
        return [self.language.define(name, function) for function, name in self.names.items()]
