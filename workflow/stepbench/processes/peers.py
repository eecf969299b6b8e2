"""Lets the nodes of one run tell each other how far it has come, so that they end it together."""

import threading
from collections.abc import Callable

from msgspec import Struct

STOPPED, CRASHED, LEFT = "stopped", "crashed", "left"
"""A node says one of these at the end. The first two end the run for all, and after LEFT the others go on."""
_PATIENCE_S = 60


class PeerNote(Struct, tag=True):
    node: int
    what: str
    """Is one of the words above, or what one of that node's ranks has said."""
    rank: int = 0
    ranks: int = 0


class Peers:
    """Stands for the other nodes of a run. By default there are none."""

    def __init__(
        self, node: int = 0, nodes: int = 1, send: Callable[[PeerNote], None] = lambda note: None
    ) -> None:
        self.node, self.nodes, self._send = node, nodes, send
        self._notes: list[PeerNote] = []
        self._listener: Callable[[PeerNote], None] = lambda note: None
        self._changed = threading.Condition()

    def tell(self, what: str, rank: int = 0, ranks: int = 0) -> None:
        if self.nodes > 1:
            self._send(PeerNote(self.node, what, rank, ranks))

    def receive(self, note: PeerNote) -> None:
        with self._changed:
            self._notes.append(note)
            self._changed.notify_all()
            self._listener(note)

    def listen(self, listener: Callable[[PeerNote], None]) -> None:
        """Hands each note to the listener, which must not block. It first gets those that came earlier."""
        with self._changed:
            self._listener = listener
            for note in self._notes:
                listener(note)

    def wait_until_all_stand_still(self) -> None:
        """A rank that saw another one die would fail, or save. So no node kills before all have stopped."""

        def have_all_stopped() -> bool:
            still = {note.node for note in self._notes if note.what in (STOPPED, CRASHED, LEFT)}
            return len(still) >= self.nodes - 1

        with self._changed:
            self._changed.wait_for(have_all_stopped, _PATIENCE_S)
