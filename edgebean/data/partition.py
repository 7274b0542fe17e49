"""Disjoint sets. SciPy has them too, but `check` runs on the base install, which has no SciPy."""

from collections import defaultdict


class Partition:
    """Of `range(count)`, each number at first alone."""

    def __init__(self, count: int) -> None:
        self._parents = list(range(count))

    def join(self, first: int, second: int) -> None:
        self._parents[self._root(first)] = self._root(second)

    def are_joined(self, first: int, second: int) -> bool:
        return self._root(first) == self._root(second)

    def parts(self) -> list[list[int]]:
        """Each in rising order."""
        parts = defaultdict(list)
        for number in range(len(self._parents)):
            parts[self._root(number)].append(number)
        return list(parts.values())

    def _root(self, number: int) -> int:
        while (parent := self._parents[number]) != number:
            self._parents[number] = self._parents[parent]
            number = parent
        return number
