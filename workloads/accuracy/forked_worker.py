"""A parent and its forked worker pass messages through a pipe, so one waits as the other works."""

import os
import time
from multiprocessing import Pipe

import truth


def make_batch() -> "list[int]":
    return [number * number % 1009 for number in range(1200)]


def find_peaks(batch: "list[int]") -> "list[int]":
    peaks = []
    for index in range(1, len(batch) - 1):
        if batch[index - 1] < batch[index] > batch[index + 1]:
            peaks.append(index)
    return peaks


def sum_gaps(peaks: "list[int]") -> int:
    total = 0
    for index in range(1, len(peaks)):
        total += (peaks[index] - peaks[index - 1]) ** 2
    return total


parent_end, worker_end = Pipe()
if os.fork() == 0:
    while batch := worker_end.recv():
        worker_end.send((truth.measure(find_peaks, batch), time.process_time()))
    worker_end.send(dict(truth.calls))
    os._exit(0)

worker_seconds = 0.0
while time.process_time() + worker_seconds < truth.CPU_SECONDS:
    parent_end.send(truth.measure(make_batch))
    peaks, worker_seconds = parent_end.recv()
    truth.measure(sum_gaps, peaks)
parent_end.send([])
truth.calls.update(parent_end.recv())
os.wait()
truth.finish()
