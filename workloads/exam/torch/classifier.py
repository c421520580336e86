"""Trains a classifier of small images on the CPU. It is healthy, unless a flag says otherwise.

--workers 0       loads each batch in the training process, between the steps
--blur 2          blurs each image in pure Python, so that the worker cannot keep up
--save-every 40   compresses a checkpoint in every 40th step
"""

import argparse
import gzip

import torch

BATCH_SIZE = 64
SIDE = 28


def blur(pixels: list[float]) -> list[float]:
    return [sum(pixels[index : index + 3]) / 3 for index in range(len(pixels))]


def decode_image(number: int) -> list[float]:
    return [(number * pixel % 251 / 251) ** 2.2 for pixel in range(SIDE * SIDE)]


class Images:
    def __init__(self, count: int, blur_passes: int) -> None:
        self.count = count
        self.blur_passes = blur_passes

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, number: int) -> tuple[torch.Tensor, int]:
        pixels = decode_image(number)
        for _ in range(self.blur_passes):
            pixels = blur(pixels)
        return torch.tensor(pixels), number % 10


def save_checkpoint(model: torch.nn.Module) -> None:
    with gzip.open("checkpoint.pt.gz", "wb") as file:
        torch.save(model.state_dict(), file)


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--steps", type=int, default=240)
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--blur", type=int, default=0)
    parser.add_argument("--save-every", type=int, default=0)
    options = parser.parse_args()

    torch.manual_seed(0)
    model = torch.nn.Sequential(
        torch.nn.Linear(SIDE * SIDE, 1024),
        torch.nn.ReLU(),
        torch.nn.Linear(1024, 1024),
        torch.nn.ReLU(),
        torch.nn.Linear(1024, 10),
    )
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    loader = torch.utils.data.DataLoader(
        Images(options.steps * BATCH_SIZE, options.blur), BATCH_SIZE, num_workers=options.workers
    )
    for step, (images, labels) in enumerate(loader, 1):
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(model(images), labels)
        loss.backward()
        optimizer.step()
        if options.save_every and step % options.save_every == options.save_every // 2:
            save_checkpoint(model)
    print(f"loss {loss.item():.3f}")


if __name__ == "__main__":
    main()
