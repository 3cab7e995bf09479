import numpy as np
import pytest
import torch

from sealegs.methods.parts.losses import conjugate_loss, distillation_loss, entropy, pseudo_label_loss

H = np.array([[2.0, 0.5, -1.0], [0.1, 0.2, 0.3]])
TEACHER = np.array([[0.0, 1.0, 0.0], [3.0, -2.0, 0.5]])


def softmax(logits):
    return np.exp(logits) / np.exp(logits).sum(axis=-1, keepdims=True)


def conjugate_by_solving(logits, epsilon):
    total = 0
    for h in logits:
        p = softmax(h)
        label = np.linalg.solve(np.eye(len(p)) + epsilon * np.diag(p) - epsilon * np.outer(p, p), p)
        total += np.log(np.exp(h).sum()) - label @ h + epsilon * label @ (1 - p)
    return total / len(logits)


def test_entropy_is_in_nats_and_finite_for_a_certain_row():
    logits = torch.tensor([[0.0, 0.0, 0.0, 0.0], [1000.0, 0.0, 0.0, 0.0]])
    assert entropy(logits).tolist() == pytest.approx([np.log(4), 0])


def test_pseudo_label_loss():
    p = softmax(H)
    assert pseudo_label_loss(torch.tensor(H)).item() == pytest.approx(
        -(np.log(p[0, 0]) + np.log(p[1, 2])) / 2
    )


def test_distillation_is_kl_from_the_teacher_over_b_times_k():
    p, q = softmax(H), softmax(TEACHER)
    loss = distillation_loss(torch.tensor(H), torch.tensor(TEACHER))
    assert loss.item() == pytest.approx((q * np.log(q / p)).sum() / (2 * 3))


@pytest.mark.parametrize("epsilon", [0, 0.1, 2])
def test_conjugate_loss_and_its_gradient_equal_the_linear_solve(epsilon):
    logits = torch.tensor(H, requires_grad=True)
    loss = conjugate_loss(logits, epsilon)
    assert loss.item() == pytest.approx(conjugate_by_solving(H, epsilon))

    nudges = 1e-6 * np.eye(H.size).reshape(-1, *H.shape)
    slopes = [
        (conjugate_by_solving(H + n, epsilon) - conjugate_by_solving(H - n, epsilon)) / 2e-6 for n in nudges
    ]
    [gradient] = torch.autograd.grad(loss, logits)
    assert gradient.abs().max() > 0.01
    assert gradient.flatten().tolist() == pytest.approx(slopes, abs=1e-7)
