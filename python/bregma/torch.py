"""Score PyTorch models over a `DataLoader`: an ensemble, dropout passes or augmentations.

Models run in evaluation mode without gradients, so batch-norm statistics stay as they are, and
every module gets its mode back. Memory grows with the batch, not with the data or the members.
"""

from ._frontends.torch.scoring import score_augmented, score_dropout, score_ensemble

__all__ = ["score_augmented", "score_dropout", "score_ensemble"]
