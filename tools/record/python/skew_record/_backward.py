"""Remembers the forward line that made each node of autograd's graph, for the ops that the node later runs."""

from __future__ import annotations

import itertools

from . import _frames, _private

_MOST_NODES = 1 << 20  # of which the older half is then forgotten, so that its ops have only the line of `backward`


class ForwardLines:
    """Autograd numbers the nodes that each thread makes, and makes an op's node just before the recorder sees the op."""

    def __init__(self) -> None:
        self._forward: dict[int, str] = {}
        # The nodes that a reentrant checkpoint makes on autograd's thread, each with the backward pass that made it.
        self._recomputed: dict[int, tuple[int, str]] = {}

    def is_new(self) -> bool:
        return _private.next_sequence_number() - 1 not in self._forward

    def note_forward(self, at: str) -> None:
        self._forward.setdefault(_private.next_sequence_number() - 1, at)
        if self._recomputed:
            self._recomputed.clear()
        if len(self._forward) > _MOST_NODES:
            self._forward = dict(itertools.islice(self._forward.items(), _MOST_NODES // 2, None))

    def place_backward(self, stack: _frames.Stack) -> None:
        """Puts the forward line first in the stack of an op that autograd runs, unless the program's own code calls it."""
        backward = _private.backward_pass()
        if stack.is_direct:
            self._recomputed.setdefault(_private.next_sequence_number() - 1, (backward, stack.at))
            return
        if (number := _private.running_node_number()) is None:
            return
        maker, at = self._recomputed.get(number, (backward, ""))
        if at := at if maker < backward else self._forward.get(number, ""):
            stack.at = _frames.marked_backward(at) + "\n" + stack.at
