"""Which class each image seems to be, from the labels so far. Nothing here is ever saved."""

from dataclasses import dataclass

import numpy as np

from dht.app.workbench.labels import UNLABELLED
from dht.app.workbench.likeness import Likeness

PER_CLASS, CLASSES = 1000, 64  # the most that are learnt from
PRIOR_IMAGES = 45  # the weight of the guess that classes are round
MARGIN = 1.25  # how much further the second class must be than the first
REACH = 2.0  # times the distance at which a class's own images end


@dataclass(frozen=True)
class Suggestions:
    codes: np.ndarray  # of the classes; UNLABELLED where there is no suggestion
    sureness: np.ndarray  # only for ordering


def suggest(likeness: Likeness, codes: np.ndarray) -> Suggestions:
    """The nearest class's centre, in a space where each class is round.

    An image that lies between two classes, or far from all, gets no suggestion. Neither does one
    that is more unusual than the class's own: a small defect barely moves an image's point.
    """
    is_placed = likeness.groups >= 0
    known = np.flatnonzero(is_placed & (codes >= 0))
    classes, counts = np.unique(codes[known], return_counts=True)
    classes = classes[np.argsort(-counts)[:CLASSES]]
    if not len(classes):
        return Suggestions(np.full(len(codes), UNLABELLED), np.zeros(len(codes)))
    members = [known[codes[known] == code] for code in classes]
    members = [rows[:: -(-len(rows) // PER_CLASS)] for rows in members]
    points = likeness.points
    centres = np.stack([points[rows].mean(0) for rows in members])
    apart = np.concatenate([points[r] - centre for r, centre in zip(members, centres, strict=True)])
    guess = points[is_placed][:: 1 + is_placed.sum() // 2000].var(0).mean() / 4 + 1e-9
    scatter = apart.T @ apart + PRIOR_IMAGES * guess * np.eye(points.shape[1])
    whitening = np.linalg.cholesky(np.linalg.inv(scatter / (len(apart) + PRIOR_IMAGES)))
    points, centres = (each @ whitening.astype(np.float32) for each in (points, centres))
    squares = np.einsum("ij,ij->i", points, points)[:, None] + np.square(centres).sum(1)
    distances = np.sqrt((squares - 2 * points @ centres.T).clip(1e-6))
    nearest, first = distances.argmin(1), distances.min(1)
    second = np.partition(distances, 1, 1)[:, 1] if len(classes) > 1 else np.inf
    own = [np.quantile(distances[rows, place], 0.9) for place, rows in enumerate(members)]
    reach = REACH * np.maximum(own, points.shape[1] ** 0.5 / 2)[nearest]
    most_unusual = np.array([likeness.unusual[rows].max() for rows in members])[nearest]
    sureness = np.minimum(second / first / MARGIN, reach / first)
    is_offered = is_placed & (sureness > 1) & (likeness.unusual <= MARGIN * most_unusual)
    return Suggestions(np.where(is_offered, classes[nearest], UNLABELLED), sureness)
