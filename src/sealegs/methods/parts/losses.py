"""Losses on B x K logits."""

from torch import Tensor
from torch.nn.functional import cross_entropy, kl_div


def entropy(logits: Tensor) -> Tensor:
    """Each row's entropy, in nats."""
    log_p = logits.log_softmax(dim=1)
    return -(log_p.exp() * log_p).sum(dim=1)


def _mean(losses: Tensor, among: Tensor | None) -> Tensor:
    """`among` marks the rows that count. Selecting them would make the host wait for a GPU."""
    return losses.mean() if among is None else (losses * among).sum() / among.sum().clamp(min=1)


def pseudo_label_loss(logits: Tensor, among: Tensor | None = None) -> Tensor:
    """The mean of -log p_y, where y is each row's own most likely class."""
    return _mean(cross_entropy(logits, logits.argmax(dim=1), reduction="none"), among)


def conjugate_loss(logits: Tensor, epsilon: float, among: Tensor | None = None) -> Tensor:
    """The Poly-1 loss against its conjugate pseudo-label y* (Goyal et al. 2022), as a mean over rows.

    y* solves (I + ε diag(p) - ε p pᵀ) y* = p, which gives y* ∝ p / (1 + ε p) with a sum of 1.
    It must stay in the graph: with y* detached, the gradient is exactly zero.
    """
    log_p = logits.log_softmax(dim=1)
    p = log_p.exp()
    label = p / (1 + epsilon * p)
    label = label / label.sum(dim=1, keepdim=True)
    # logsumexp(h) - y*.h, written as -y*.log p so that large logits do not cancel.
    return _mean((label * (epsilon * (1 - p) - log_p)).sum(dim=1), among)


def distillation_loss(logits: Tensor, teacher_logits: Tensor) -> Tensor:
    """KL(teacher ‖ student), summed over the batch and divided by B K."""
    log_p, log_q = logits.log_softmax(dim=1), teacher_logits.log_softmax(dim=1)
    return kl_div(log_p, log_q, log_target=True, reduction="sum") / logits.numel()


def marginal_entropy(logits: Tensor) -> Tensor:
    """The entropy of the mean of the rows' probabilities."""
    return entropy(logits.log_softmax(dim=1).logsumexp(dim=0, keepdim=True))[0]


def teacher_loss(logits: Tensor, teacher_logits: Tensor) -> Tensor:
    """The mean over rows of CE(q, p) = -Σ q log p, where q is the teacher's."""
    return cross_entropy(logits, teacher_logits.softmax(dim=1))


def symmetric_teacher_loss(logits: Tensor, teacher_logits: Tensor) -> Tensor:
    """The mean over rows of (CE(q, p) + CE(p, q)) / 2."""
    return (teacher_loss(logits, teacher_logits) + teacher_loss(teacher_logits, logits)) / 2
