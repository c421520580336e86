"""Small programs for GPU frameworks. Each prints a result that a profiler must not change.

frameworks.py compiled    PyTorch trains under torch.compile, fed by DataLoader workers
frameworks.py traced      JAX descends a gradient under jit
"""

import sys
from typing import Any


def compiled() -> None:
    import torch

    torch.manual_seed(0)
    layers = [torch.nn.Linear(64, 64), torch.nn.GELU(), torch.nn.Linear(64, 1)]
    model = torch.compile(torch.nn.Sequential(*layers).cuda())
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    batches = torch.utils.data.DataLoader(torch.randn(640, 64), 32, num_workers=2, pin_memory=True)
    for batch in batches:
        optimizer.zero_grad()
        loss = (model(batch.cuda()) - 1).square().mean()
        loss.backward()
        optimizer.step()
    print(f"{loss.item():.3f}")


def traced() -> None:
    import jax

    def loss(weights: Any) -> Any:
        return jax.numpy.square(jax.numpy.tanh(weights @ weights) - 0.5).sum()

    step = jax.jit(lambda weights: weights - 1e-3 * jax.grad(loss)(weights))
    weights = jax.numpy.eye(128)
    for _ in range(50):
        weights = step(weights)
    print(weights.device.platform, f"{weights.mean():.3f}")


if __name__ == "__main__":
    globals()[sys.argv[1]]()
