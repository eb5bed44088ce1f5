"""The queue for slots: first come, first served, except that no group may crowd out the others.

A group is the prompts of one HTTP request.
"""

from collections import Counter
from collections.abc import Hashable

from griffin_serve.engine.request import Request


class WaitingLine:
    def __init__(self, slots: int) -> None:
        self._most_for_a_group = max(slots - 1, 1)  # One slot is always left for a newcomer.
        # Dictionaries, as queues that any member can leave at once.
        self._groups: dict[Hashable, dict[Request, None]] = {}
        self._admitted: Counter[Hashable] = Counter()
        self._length = 0

    def __len__(self) -> int:
        return self._length

    def add(self, request: Request) -> None:
        self._groups.setdefault(request.group, {})[request] = None
        self._length += 1

    def admit(self) -> Request | None:
        """The oldest request of the group that holds the fewest slots."""
        best, fewest = None, self._most_for_a_group
        for group, requests in self._groups.items():
            if self._admitted[group] < fewest:
                best, fewest = next(iter(requests)), self._admitted[group]
            if fewest == 0:
                break
        if best:
            self.withdraw(best)
            self._admitted[best.group] += 1
        return best

    def withdraw(self, request: Request) -> None:
        """Does nothing to a request that is not waiting."""
        if request in (requests := self._groups.get(request.group, {})):
            del requests[request]
            self._length -= 1
            if not requests:
                del self._groups[request.group]

    def note_finished(self, request: Request) -> None:
        self._admitted[request.group] -= 1
        if not self._admitted[request.group]:
            del self._admitted[request.group]
