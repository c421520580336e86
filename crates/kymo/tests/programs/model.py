"""Trains a small PyTorch model on the CPU, and prints a result that a profiler must not change.

With a library's path, its `launch` stands in for a kernel inside two operators.
"""

import ctypes
import sys
import time

import torch

library = ctypes.CDLL(sys.argv[1]) if sys.argv[1:] else None


class Launching(torch.autograd.Function):
    @staticmethod
    def forward(context, values):
        library and library.launch(b"forwards")
        return values * 1

    @staticmethod
    def backward(context, gradient):
        library and library.launch(b"backwards")
        return gradient


class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.Sequential(
            torch.nn.Linear(8, 8), torch.nn.ReLU(), torch.nn.Linear(8, 8)
        )

    def forward(self, values):
        with torch.profiler.record_function("marked"):
            values = self.layers(values)
        return Launching.apply(values)


library and library.start_driver(b"a")
torch.manual_seed(0)
model = Block()
optimizer = torch.optim.SGD(model.parameters(), 0.1)
for batch in torch.utils.data.DataLoader(torch.ones(12, 8), 4, num_workers=1):
    loss = model(batch).sum()
    loss.backward()
    optimizer.step()
with torch.profiler.profile() as own:
    model.layers[1](loss)
time.sleep(0.5)
print(loss.item(), [it.name for it in own.events()])
