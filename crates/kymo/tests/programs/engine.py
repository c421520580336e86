"""Runs a backward pass on the script's thread, and one on a thread without Python frames.

That is how a GPU's thread of the engine runs. The library's `launch` stands in for a kernel.
"""

import _thread
import ctypes
import sys
import threading

import torch

library = ctypes.CDLL(sys.argv[1])
done = threading.Event()


class Launching(torch.autograd.Function):
    @staticmethod
    def forward(context, values):
        return values * 1

    @staticmethod
    def backward(context, gradient):
        library.launch(b"inside")
        return gradient


def loss(after):
    def follow(*_):
        library.launch(after)
        done.set()

    result = Launching.apply(torch.ones((), requires_grad=True))
    result.grad_fn.register_hook(follow)
    return result


library.start_driver(b"a")
loss(b"after_on_main").backward()
done.clear()
_thread.start_new_thread(
    torch.autograd.Variable._execution_engine.run_backward,
    ((loss(b"after_on_worker"),), (torch.ones(()),), False, False, ()),
    {"allow_unreachable": True, "accumulate_grad": True},
)
done.wait(60)
while _thread._count():
    pass
