"""Score PyTorch models over a `DataLoader`: an ensemble, dropout passes or augmentations.

Models run in evaluation mode without gradients, so batch-norm statistics stay as they are, and
every module gets its mode back. Memory grows with the batch, and not with the data or past 40
members.
"""

from ._support.extras import require

require("torch", "torch")

from ._frontends.torch.scoring import score_augmented, score_dropout, score_ensemble  # noqa: E402

__all__ = ["score_augmented", "score_dropout", "score_ensemble"]
