"""Uses the CPU in known places of Python and of native_work.c, as the first argument chooses."""

import ctypes
import os
import sys
import threading
import time

library = ctypes.CDLL("./libnative_work.so")


def first():
    library.native_first(ctypes.c_double(0.001))


def second():
    library.native_second(ctypes.c_double(0.001))


def take_turns():
    for _ in range(200):
        first()
        second()


def called_back():
    library.burn(ctypes.c_double(0.1))


def through_native():
    library.call_back(ctypes.CFUNCTYPE(None)(called_back))


class Größe:
    def 计算(self):
        end = time.thread_time() + 0.15
        while time.thread_time() < end:
            total = 0
            for number in range(20000):
                total += number


def rest():
    time.sleep(0.2)


def in_thread():
    library.burn(ctypes.c_double(0.1))
    rest()


def in_child():
    library.burn(ctypes.c_double(0.1))
    os._exit(0)


def everything():
    take_turns()
    through_native()
    Größe().计算()
    thread = threading.Thread(target=in_thread)
    thread.start()
    thread.join()
    os.waitpid(os.fork() or in_child(), 0)


def serve():
    print("ready", flush=True)
    while not os.path.exists("stop"):
        first()


def linear(gpu):
    gpu.launch(b"gemm")


def relu(gpu):
    gpu.launch(b"clamp")


def train():
    gpu = ctypes.CDLL("./libcupti.so.13")
    gpu.start_driver(b"ab")
    for _ in range(500):
        linear(gpu)
        relu(gpu)
    time.sleep(0.3)


globals()[sys.argv[1]]()
