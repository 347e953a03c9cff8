"""How many of a study's splits run at once, and how many of each one's fits."""

from typing import NamedTuple

import jax

from jaxsparse._inputs.data import Data
from jaxsparse._inputs.memory import local_devices
from jaxsparse._models.model import Model
from jaxsparse._resampling.study.splits import Splits
from jaxsparse._runtime.devices import Schedule, first_schedule
from jaxsparse._runtime.policy import batches_are_wide, room

# On an accelerator, all splits may fit in one chunk, and a checkpoint would then keep nothing.
_WIDEST_CHECKPOINTED = 256


class Sized(NamedTuple):
    """A method's share of the devices."""

    method: Model
    split_bytes: int  # about what one split holds while it runs
    schedule: Schedule


def size_study(
    data: Data,
    method: Model,
    splits: Splits,
    n_splits: int,
    budget: int | None = None,
    *,
    has_checkpoint: bool = False,
    resumed: tuple[int, int] | None = None,
) -> Sized:
    """As many splits side by side as fit, even if each must then take its folds in turns.

    Whatever a split does besides its folds is too small to fill a GPU, so it is best done once.
    `resumed` is how many splits a checkpoint lacks, and the width that its others had.
    """
    (n_train, n_test), p = splits.sizes, data.X.shape[1]
    # Its own rows, so that the test rows cannot touch even its rounding.
    own = data.storage.matrix_bytes(n_train, p, data.X.dtype)
    copies = own if data.gaps is None else own * (6 * n_train + n_test) // n_train
    n_devices = len(local_devices()) * jax.process_count()
    count = min(n_splits, _WIDEST_CHECKPOINTED * n_devices) if has_checkpoint else n_splits
    if batches_are_wide():
        available = room(budget)
        # With too few folds to a split, reading its rows would be most of the work.
        each = max(available // -(-count // n_devices), 9 * copies)
        method = method.within(max(min(each, available) - copies, 1))
    elif budget is not None:
        method = method.within(max(budget - copies, 1))
    # Setting up holds a second copy.
    split_bytes = copies + max(method.cost((n_train, p)).bytes, own)
    missing, width = resumed or (count, 0)
    return Sized(
        method, split_bytes, first_schedule(min(count, missing), split_bytes, budget, width)
    )
