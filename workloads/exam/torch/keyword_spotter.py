"""Trains a small network on the CPU to recognise sounds, which an iterable data set streams.

Fault: `--resample` converts each clip's rate in pure Python as it is loaded, so training waits for
every batch. Without the flag, the clips are already at the model's rate.
"""

import argparse
from collections.abc import Iterator

import torch

STEPS = 100
BATCH_SIZE = 32
CLIP_LENGTH = 2000
WORDS = 8


def resample(clip: torch.Tensor) -> torch.Tensor:
    """Halves the rate of a clip, by averaging its samples in pairs."""
    samples = clip.tolist()
    return torch.tensor([sum(samples[at : at + 2]) / 2 for at in range(0, len(samples), 2)])


class Clips(torch.utils.data.IterableDataset):  # type: ignore[misc]
    def __init__(self, needs_resampling: bool) -> None:
        self.needs_resampling = needs_resampling
        self.clips = torch.randn(WORDS, CLIP_LENGTH * (2 if needs_resampling else 1))

    def __iter__(self) -> Iterator[tuple[torch.Tensor, int]]:
        for number in range(STEPS * BATCH_SIZE):
            word = number % WORDS
            clip = self.clips[word]
            yield resample(clip) if self.needs_resampling else clip, word


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--resample", action="store_true")
    options = parser.parse_args()

    torch.manual_seed(0)
    model = torch.nn.Sequential(
        torch.nn.Linear(CLIP_LENGTH, 256), torch.nn.GELU(), torch.nn.Linear(256, WORDS)
    )
    optimizer = torch.optim.Adam(model.parameters())
    for clips, words in torch.utils.data.DataLoader(Clips(options.resample), BATCH_SIZE):
        loss = torch.nn.functional.cross_entropy(model(clips), words, label_smoothing=0.1)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    print(f"loss {loss.item():.3f}")


main()
