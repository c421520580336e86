"""A small Llama with random weights, as people train and serve it, with one fault or none.

Usage: llm.py MODE STEPS [repaired]

healthy  Training that keeps the GPU busy.
loader   The same, with a slow Dataset in the training process. The repair makes it fast.
item     The same, with .item() on each gradient's norm. The repair fetches the norms together.
decode   generate(), which is bound by its launches. Each of the STEPS calls makes 32 tokens.
graphs   Work of the size of a token, replayed as a CUDA graph.
ddp      Training under torchrun, in which rank 1 does extra work. The repair drops that.

It prints the median time of a step.
"""

import os
import statistics
import sys
import time
from collections.abc import Iterator

import torch
from transformers import LlamaConfig, LlamaForCausalLM

MODE, STEPS = sys.argv[1], int(sys.argv[2])
IS_FAULTY = "repaired" not in sys.argv[3:]
RANK = int(os.environ.get("RANK", "0"))
BATCH_SIZE, LENGTH, TOKENS = 8, 1024, 32


def build_model() -> LlamaForCausalLM:
    is_small = MODE == "ddp"
    config = LlamaConfig(
        hidden_size=256 if is_small else 1024,
        intermediate_size=512 if is_small else 2816,
        num_hidden_layers=2 if is_small else 8,
        num_attention_heads=16,
        vocab_size=2000 if is_small else 32000,
    )
    with torch.device("cuda"):
        return LlamaForCausalLM(config)


def tokenize_slowly(index: int, vocabulary: int) -> torch.Tensor:
    tokens = [sum((index * j + k) % 7 for k in range(100)) % vocabulary for j in range(LENGTH)]
    return torch.tensor(tokens)


class Texts(torch.utils.data.Dataset):  # type: ignore[misc]
    def __init__(self, vocabulary: int) -> None:
        self.vocabulary = vocabulary

    def __len__(self) -> int:
        return STEPS * BATCH_SIZE

    def __getitem__(self, index: int) -> torch.Tensor:
        if MODE == "loader" and IS_FAULTY:
            return tokenize_slowly(index, self.vocabulary)
        return torch.randint(self.vocabulary, (LENGTH,))


def log_gradient_norms(model: LlamaForCausalLM) -> list[float]:
    gradients = [parameter.grad for parameter in model.parameters() for _ in range(8)]
    if IS_FAULTY:
        return [gradient.norm().item() for gradient in gradients]
    return list(torch.stack([gradient.norm() for gradient in gradients]).tolist())


def augment_on_slow_rank() -> None:
    end = time.perf_counter() + 0.1
    while time.perf_counter() < end:
        pass


def train(model: LlamaForCausalLM) -> Iterator[None]:
    net = model
    if MODE == "ddp":
        # NCCL takes two ranks on one GPU if it believes that they are on two hosts.
        os.environ.update(NCCL_HOSTID=f"host{RANK}", NCCL_SOCKET_IFNAME="lo", NCCL_IB_DISABLE="1")
        torch.distributed.init_process_group("nccl", device_id=torch.device("cuda", 0))
        net = torch.nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    texts = Texts(model.config.vocab_size)
    for host_batch in torch.utils.data.DataLoader(texts, batch_size=BATCH_SIZE):
        batch = host_batch.cuda()
        if MODE == "ddp" and RANK == 1 and IS_FAULTY:
            augment_on_slow_rank()
        with torch.autocast("cuda", torch.bfloat16):
            loss = net(batch, labels=batch).loss
        loss.backward()
        if MODE == "item":
            log_gradient_norms(model)
        optimizer.step()
        optimizer.zero_grad()
        loss.item()
        yield
    if MODE == "ddp":
        torch.distributed.destroy_process_group()


def decode(model: LlamaForCausalLM) -> Iterator[None]:
    model.to(torch.bfloat16).eval()
    prompt = torch.randint(model.config.vocab_size, (1, 32), device="cuda")
    for _ in range(STEPS):
        model.generate(
            prompt, max_new_tokens=TOKENS, min_new_tokens=TOKENS, do_sample=False, pad_token_id=0
        )
        torch.cuda.synchronize()
        yield


def replay_graph(model: LlamaForCausalLM) -> Iterator[None]:
    torch.set_grad_enabled(False)
    blocks = [layer.mlp for layer in model.model.layers] * 12
    layers = torch.nn.Sequential(*blocks).to(torch.bfloat16)
    token = torch.randn(1, 1024, device="cuda", dtype=torch.bfloat16)
    graph = torch.cuda.CUDAGraph()
    layers(token)
    with torch.cuda.graph(graph):
        layers(token)
    for _ in range(STEPS):
        graph.replay()
        torch.cuda.synchronize()
        yield


def main() -> None:
    torch.manual_seed(0)
    loop = {"decode": decode, "graphs": replay_graph}.get(MODE, train)
    seconds = []
    last = time.perf_counter()
    for _ in loop(build_model()):
        now = time.perf_counter()
        seconds.append(now - last)
        last = now
    print(f"ms_per_step={statistics.median(seconds[len(seconds) // 3 :]) * 1e3:.3f}")


if __name__ == "__main__":
    main()
