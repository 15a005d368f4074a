"""Tells which replays of CUDA graphs are steps."""

from __future__ import annotations

import weakref
from typing import Any

from . import facts, schema
from .session import FORWARD, Session

# So many replays of one graph without a step of the optimizer are no longer taken for parts of a step.
REPLAYS_WITHOUT_A_STEP = 16


class GraphSteps:
    def __init__(self) -> None:
        self.capturing: Any = None
        # For a graph whose capture held a step: the marker, and the model or optimizer, and its part, that made it.
        self.held: weakref.WeakKeyDictionary[Any, tuple[int, Any, int]] = weakref.WeakKeyDictionary()
        self.replays: dict[int, int] = {}  # By graph, since the last step.
        self.replays_are_parts = False

    def capture_begins(self, graph: Any) -> None:
        self.held.pop(graph, None)
        self.capturing = weakref.ref(graph)

    def capture_ends(self) -> None:
        self.capturing = None

    def takes_step(self, session: Session) -> bool:
        """True during a capture, where a step runs nothing. It then happens at each replay."""
        graph = self.capturing and self.capturing()
        if graph is not None:
            self.held[graph] = session.marker, session.leader, session.part
        elif self.replays:
            self.replays_are_parts = True
            self.replays.clear()
        return graph is not None

    def is_step(self, session: Session, graph: Any) -> bool:
        self.capturing = None
        if facts.is_in_backward(session.torch):
            return False
        marker, leader, part = self.held.get(graph, (0, None, 0))
        if marker and marker == session.marker:
            source = leader()
            return session.follows(graph if source is None else source, part)
        if session.marker > FORWARD and not self._optimizer_is_silent(session, graph):
            return False
        session.use_marker(FORWARD)
        return session.follows(graph)

    def _optimizer_is_silent(self, session: Session, graph: Any) -> bool:
        """If so, the count starts again with replays. It does once more if the optimizer steps after all."""
        if self.replays_are_parts or len(self.replays) > 1000:
            return False
        self.replays[id(graph)] = self.replays.get(id(graph), 0) + 1
        recorded = (window for window in session.state.windows if window.closed != schema.DISCARDED)
        # A new count would give a second window the name of the first.
        if self.replays[id(graph)] <= REPLAYS_WITHOUT_A_STEP or any(window.first for window in recorded):
            return False
        session.marker, self.replays_are_parts = 0, True
        return True
