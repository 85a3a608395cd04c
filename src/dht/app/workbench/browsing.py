"""The ways in which the Label screen sorts the folder's images into groups."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from dht.app.workbench.labels import UNLABELLED, State
from dht.app.workbench.likeness import BROKEN, WAITING, Likeness
from dht.app.workbench.suggestions import Suggestions

View = Literal["likeness", "unusual", "suggested", "labelled"]
AGREED = 0.8  # of a group's images must get one suggestion for it to be the group's


@dataclass(frozen=True)
class Group:
    key: str
    title: str
    rows: np.ndarray  # in the order in which they are shown
    suggestion: str | None = None


@dataclass(frozen=True)
class Browser:
    state: State
    likeness: Likeness
    suggestions: Suggestions

    def suggestion(self, row: int) -> str | None:
        """For a labelled image, only if it differs from the label."""
        code = self.suggestions.codes[row]
        return None if code in (UNLABELLED, self.state.codes[row]) else self.state.classes[code]

    def groups(self, view: View, search: str = "") -> list[Group]:
        is_wanted = (self.state.codes != UNLABELLED) == (view == "labelled")
        if words := search.strip().casefold():
            is_wanted &= np.array([words in n.casefold() for n in self.state.images.names], bool)
        rows = np.flatnonzero(is_wanted)
        rows = rows[np.argsort(-self.likeness.unusual[rows], kind="stable")]
        if view == "labelled":
            return self._by_label(rows)
        places = self.likeness.groups[rows]
        placed = rows[places >= 0]
        groups = [Group("unusual", "The most unusual first", placed)]
        if view != "unusual":
            groups = self._by_likeness(placed) if view == "likeness" else self._by_guess(placed)
        groups.append(Group("waiting", "Not compared yet", rows[places == WAITING]))
        groups.append(Group("broken", "Cannot be read", rows[places == BROKEN]))
        return [group for group in groups if len(group.rows)]

    def _by_likeness(self, rows: np.ndarray) -> list[Group]:
        groups = []
        for number, ours in _split(rows, self.likeness.groups):
            codes, counts = np.unique(self.suggestions.codes[ours], return_counts=True)
            is_agreed = counts.max() >= AGREED * len(ours) and codes[counts.argmax()] != UNLABELLED
            name = self.state.classes[codes[counts.argmax()]] if is_agreed else None
            groups.append(Group(f"group {number}", f"Group {number + 1}", ours, name))
        return groups

    def _by_guess(self, rows: np.ndarray) -> list[Group]:
        groups = []
        for code, ours in _split(rows, self.suggestions.codes):
            if code == UNLABELLED:
                groups.append(Group("unsure", "Unlike what is labelled so far", ours))
            else:
                name, order = self.state.classes[code], np.argsort(-self.suggestions.sureness[ours])
                groups.append(Group(f"class {name}", f"Looks like {name}", ours[order], name))
        return groups

    def _by_label(self, rows: np.ndarray) -> list[Group]:
        """Those that look like another class come first."""
        guesses = self.suggestions.codes[rows]
        is_doubted = (guesses != UNLABELLED) & (guesses != self.state.codes[rows])
        rows, names = rows[np.argsort(~is_doubted, kind="stable")], self.state.classes
        return [Group(f"class {names[c]}", names[c], r) for c, r in _split(rows, self.state.codes)]

    def typical_good(self) -> int | None:
        """The row of the least unusual image that is labelled good."""
        state = self.state
        if state.good is None or not state.counts[state.good]:
            return None
        rows = np.flatnonzero(state.codes == state.classes.index(state.good))
        unusual = np.where(self.likeness.groups[rows] >= 0, self.likeness.unusual[rows], np.inf)
        return int(rows[unusual.argmin()])


def _split(rows: np.ndarray, keys: np.ndarray) -> list[tuple[int, np.ndarray]]:
    ours = keys[rows]
    return [(key, rows[ours == key]) for key in np.unique(ours).tolist()]
