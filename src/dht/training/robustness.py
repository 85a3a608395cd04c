"""The last fit: with implanted flaws, and with the camera changes that erase no class."""

from dht.core import progress
from dht.training.camera_copies import ordinary_changes, with_copies
from dht.training.features import Features
from dht.training.fit import Fit, fit_heads
from dht.training.labelled import Labelled

TOLERATED = 0.02  # in log loss


def _is_worse(fit: Fit, plain: Fit) -> bool:
    advantage, noise = fit.validation.advantage(plain.logits, fit.logits)
    return fit.error > plain.error and advantage > 2 * noise + TOLERATED


def robust_fit(features: Features, labelled: Labelled, plain: Fit | None = None) -> Fit:
    """`plain` is the fit without either, if it has been made.

    A change can be a class's own signal, as light is of a haze. Then the classes of the original
    images come out worse, and such changes are left out.
    """
    changes = ordinary_changes(features.preprocessing)
    while True:
        copied = with_copies(labelled, changes, features.preprocessing)
        fit = fit_heads(features, copied, with_implants=True)
        if not copied.is_copy.any() or fit.error == 0:
            return fit
        if not _is_worse(fit, plain := plain or fit_heads(features, labelled)):
            return fit
        changes = (
            [change for change in changes if change.kind != "light"]
            if changes[0].kind == "light"
            else []
        )
        left_out = "changes of light" if changes else "camera changes"
        progress.note(
            f"The classes are harder to tell apart under {left_out}, so those are left out."
        )
