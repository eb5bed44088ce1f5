"""When to take a snapshot, and where a request starts.

A prompt's way through the cache's tree ends one token before its end, so that the same prompt can
run again. Each node on that way is a place to stop and copy the slot. A request that would read
what another is about to read waits instead, and starts from that one's copy.
"""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence

from griffin_serve.engine.request import Request
from griffin_serve.engine.snapshots import Node, PrefixCache, Snapshot


class Reuse:
    def __init__(self, cache: PrefixCache) -> None:
        self.cache = cache
        self._ends: dict[Request, Node] = {}
        self._copying: Counter[Node] = Counter()

    def add(self, request: Request) -> None:
        if self.cache.capacity_bytes:
            tokens = request.prompt.tokens[:-1]
            self._ends[request] = self.cache.hold(tokens, request.params.cache_salt)

    def remove(self, request: Request) -> None:
        if end := self._ends.pop(request, None):
            self.cache.release(end)

    def stops(self, request: Request, position: int) -> list[Node]:
        """Where this request should still copy its slot, nearest first."""
        ahead = [node for node in self._way(request, position) if self._is_wanted(node, request)]
        return ahead[::-1]

    def coming(self, positions: Mapping[Request, int]) -> set[Node]:
        """The nodes that will soon have a snapshot, given how far these requests have read."""
        stops = (node for pair in positions.items() for node in self.stops(*pair))
        return {*self._copying, *stops}

    def find_start(self, request: Request, coming: Collection[Node]) -> Node | None:
        """The furthest node that serves the request, or that is worth waiting for."""
        for node in self._way(request, 0):
            if node.serves(request):
                self.cache.use(node)
                return node
            if node in coming:
                return node
        return None

    def begin_copy(self, node: Node) -> None:
        node.holders += 1
        self._copying[node] += 1

    def begin_reply_copy(self, request: Request, tokens: Sequence[int]) -> Node | None:
        """`tokens` are all that the slot has read."""
        # Many replies can end at once, and their copies take memory before they are stored.
        lengths = [len(tokens), *(node.length for node in self._copying)]
        if len(tokens) <= len(request.prompt.tokens) or not self.cache.has_room_for(lengths):
            return None
        node = self.cache.hold(tokens, request.params.cache_salt)
        self._copying[node] += 1
        return node

    def finish_copy(self, node: Node, snapshot: Snapshot | None) -> None:
        if snapshot is not None:
            self.cache.store(node, snapshot)
        self._copying -= Counter([node])
        self.cache.release(node)

    def discard(self, request: Request) -> None:
        """A request has failed, so the snapshots that it made or used are not trusted."""
        for node in list(self._way(request, 0)):
            self.cache.evict(node)

    def _way(self, request: Request, position: int) -> Iterator[Node]:
        """The request's nodes past this position, furthest first."""
        for node in self._ends[request].path() if request in self._ends else ():
            if node.length <= position:
                return
            yield node

    def _is_wanted(self, node: Node, request: Request) -> bool:
        if node.length == 1 and not node.holders:  # Every prompt shares BOS.
            return False
        params = request.params
        scored_top = (params.logprobs or 0) if params.prompt_logprobs else None
        return not node.serves(request) and self.cache.has_room_for([node.length], scored_top)
