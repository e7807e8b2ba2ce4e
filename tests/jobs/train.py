"""A small real training job, whose faults are chosen by options. It prints its steps a second until it is ended."""

import argparse
import os
import time

import torch
import torch.distributed as dist
from torch.utils.data import DataLoader, IterableDataset


class Samples(IterableDataset):
    def __init__(self, options):
        self.options = options

    def __iter__(self):
        while True:
            done = time.thread_time() + self.options.sample_ms / 1000
            while time.thread_time() < done:
                pass
            if self.options.fetch_ms:
                time.sleep(self.options.fetch_ms / 1000)  # stands for a slow file server
            yield torch.ones(64)


def options_of(rank):
    parser = argparse.ArgumentParser()
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--batch", type=int, default=32)
    parser.add_argument("--sample-ms", type=float, default=0, help="CPU time to make a sample")
    parser.add_argument("--fetch-ms", type=float, default=0, help="time asleep to fetch a sample")
    parser.add_argument("--step-ms", type=float, default=0, help="time asleep in a step, where there is no GPU")
    parser.add_argument("--width", type=int, default=64)
    parser.add_argument("--rows", type=int, default=1, help="rows that the model makes of each sample")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--backend", default="gloo")
    parser.add_argument("--slow-rank", type=int, help="the only rank whose samples take time")
    options = parser.parse_args()
    if options.slow_rank not in (None, rank):
        options.sample_ms = 0
    return options


def main():
    rank, world = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
    options = options_of(rank)
    torch.set_num_threads(1)
    if world > 1:
        dist.init_process_group(options.backend)
    on_gpu = options.device != "cpu"
    layers = [torch.nn.Linear(64, options.width), *(torch.nn.Linear(options.width, options.width) for _ in range(4))]
    model = torch.nn.Sequential(*layers).to(options.device, torch.bfloat16 if on_gpu else torch.float32)
    weight = layers[0].weight
    loader = DataLoader(Samples(options), options.batch, num_workers=options.workers, pin_memory=on_gpu)
    steps, since = -2, time.monotonic()
    for batch in loader:
        inputs = batch.to(weight, non_blocking=True).repeat(options.rows, 1)
        model(inputs).float().square().mean().backward()
        if world > 1:
            dist.all_reduce(weight.grad)
        with torch.no_grad():
            for parameter in model.parameters():
                parameter -= 1e-6 * parameter.grad
                parameter.grad = None
        if options.step_ms:
            time.sleep(options.step_ms / 1000)
        steps += 1
        if steps <= 0 or time.monotonic() - since >= 0.5:
            if steps > 0 and rank == 0:
                print(steps / (time.monotonic() - since), flush=True)
            steps, since = min(steps, 0), time.monotonic()


if __name__ == "__main__":
    main()
