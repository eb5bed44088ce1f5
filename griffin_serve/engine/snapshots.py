"""The prefix cache: copies of a slot, found again by the tokens that it had read. No tensors.

One radix tree holds the snapshots' tokens and the prompts of the requests in progress. So a lookup
walks only its own prompt, and a point where two prompts part is a node before either is read.
"""

from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from jaxtyping import Int32

from griffin_serve.engine.request import PromptScores, Request

_NODE_BYTES = 1024  # About what Python needs for a snapshot's own objects.


@dataclass(frozen=True)
class Snapshot:
    state: Any  # The runner's copy of the slot.
    scores: PromptScores | None = None  # Kept if the prompt that it came from was scored.

    def serves(self, request: Request) -> bool:
        if not request.params.prompt_logprobs:
            return True
        return self.scores is not None and self.scores.top >= (request.params.logprobs or 0)


@dataclass(eq=False)
class Node:
    """The point after `length` tokens. Under a root, whose `key` is a salt, a key is a token."""

    parent: "Node | None"
    key: Any
    edge: Int32[np.ndarray, " tokens"]  # From the parent to here.
    length: int
    children: dict[int, "Node"] = field(default_factory=dict)
    holders: int = 0  # Prompts that end here, and copies on their way here.
    snapshot: Snapshot | None = None

    def path(self) -> Iterator["Node"]:
        """From here upwards, without the root."""
        node = self
        while node.parent:
            yield node
            node = node.parent

    def serves(self, request: Request) -> bool:
        return self.snapshot is not None and self.snapshot.serves(request)


class PrefixCache:
    def __init__(self, capacity_bytes: int, state_bytes: Callable[[int], int]) -> None:
        """`state_bytes` gives the size of a slot's copy from how many tokens it has read."""
        self.capacity_bytes = capacity_bytes
        self.used_bytes = 0
        self._state_bytes = state_bytes
        self._roots: dict[str | None, Node] = {}
        self._sizes: OrderedDict[Node, int] = OrderedDict()  # Least recently used first.

    def __len__(self) -> int:
        return len(self._sizes)

    def hold(self, tokens: Sequence[int], salt: str | None) -> Node:
        """The node at the end of these tokens. It stays in the tree until it is released."""
        rest = np.array(tokens, np.int32)
        node = self._roots.setdefault(salt, Node(None, salt, rest[:0].copy(), 0))
        while len(rest):
            child = node.children.get(int(rest[0]))
            if child is None:
                child = _attach(node, rest.copy())
            shared = _shared_length(child.edge, rest)
            node = child if shared == len(child.edge) else _split(child, node, shared)
            rest = rest[shared:]
        node.holders += 1
        return node

    def release(self, node: Node) -> None:
        node.holders -= 1
        self._prune(node)

    def has_room_for(self, lengths: Sequence[int], scored_top: int | None = None) -> bool:
        return sum(self._size(length, scored_top) for length in lengths) <= self.capacity_bytes

    def use(self, node: Node) -> None:
        self._sizes.move_to_end(node)

    def store(self, node: Node, snapshot: Snapshot) -> None:
        """`node` is held, and `has_room_for` has agreed."""
        if node.snapshot and not snapshot.scores:
            return self.use(node)
        size = self._size(node.length, snapshot.scores.top if snapshot.scores else None)
        self.used_bytes += size - self._sizes.pop(node, 0)
        node.snapshot, self._sizes[node] = snapshot, size
        while self.used_bytes > self.capacity_bytes:
            self.evict(next(iter(self._sizes)))
        return None

    def evict(self, node: Node) -> None:
        if node.snapshot:
            self.used_bytes -= self._sizes.pop(node)
            node.snapshot = None
            self._prune(node)

    def _size(self, length: int, scored_top: int | None) -> int:
        scores = 0 if scored_top is None else length * PromptScores.bytes_per_token(scored_top)
        return self._state_bytes(length) + 4 * length + scores + _NODE_BYTES

    def _prune(self, node: Node) -> None:
        """Remove what nothing needs, so that each node is a fork, a prompt's end or a snapshot."""
        while not (node.holders or node.snapshot or len(node.children) > 1):
            parent = node.parent
            if parent is None:
                if not node.children:
                    del self._roots[node.key]
                return
            del parent.children[node.key]
            for child in node.children.values():
                _link(parent, child, np.concatenate([node.edge, child.edge]))
            node = parent


def _shared_length(a: Int32[np.ndarray, " a"], b: Int32[np.ndarray, " b"]) -> int:
    shortest = min(len(a), len(b))
    differences = np.flatnonzero(a[:shortest] != b[:shortest])
    return int(differences[0]) if len(differences) else shortest


def _link(parent: Node, child: Node, edge: Int32[np.ndarray, " tokens"]) -> Node:
    child.parent, child.key, child.edge = parent, int(edge[0]), edge
    parent.children[child.key] = child
    return child


def _attach(parent: Node, edge: Int32[np.ndarray, " tokens"]) -> Node:
    return _link(parent, Node(parent, None, edge, parent.length + len(edge)), edge)


def _split(child: Node, parent: Node, at: int) -> Node:
    # Copies, because a view would keep the whole of a long prompt alive.
    middle = _attach(parent, child.edge[:at].copy())
    _link(middle, child, child.edge[at:].copy())
    return middle
