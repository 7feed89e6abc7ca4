import torch
from tensors import draw_for_shape
from torch.testing import assert_close

from concrete_torch.networks import fourier
from concrete_torch.networks.adam import Adam


def test_fourier_gradient_matches_autograd():
    X, y = draw_for_shape(2, 4, 30), draw_for_shape(2, 1, 30)
    layers = [draw_for_shape(2, *shape).requires_grad_() for shape in ((5, 4), (3, 5), (1, 3))]
    outputs = layers[2] @ (layers[1] @ (layers[0] @ X).relu()).relu()
    ((outputs - y).square() + fourier.HUBER_DELTA**2).sqrt().sum().backward()
    gradients = list(map(torch.empty_like, layers))
    fourier.compute_loss_gradient([layer.detach() for layer in layers], X, y, gradients)
    assert_close(gradients, [layer.grad for layer in layers], atol=1e-6, rtol=1e-6)


def test_adam_matches_torch():
    actual, expected = draw_for_shape(5), draw_for_shape(5).requires_grad_()
    adam = Adam(actual, 0.2)
    optimizer = torch.optim.AdamW([expected], 0.1, (0.9, 0.98), weight_decay=0.2)
    for _ in range(5):
        expected.grad = expected.detach().cos()
        optimizer.step()
        adam.step(actual.cos(), 0.1)
    assert_close(actual, expected.detach(), atol=1e-6, rtol=0)
