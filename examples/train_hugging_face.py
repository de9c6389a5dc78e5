"""Trains a small GPT-2 with Hugging Face's Trainer. It downloads no model and no data.

pip install transformers accelerate
buildkit launch --per-node 2 -- python examples/train_hugging_face.py
"""

import argparse
import sys
import tempfile
from pathlib import Path

import torch
import torch.distributed as dist
from train_gpt import ranks_agree
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments

CONTEXT = 64


def main() -> None:
    text = torch.tensor(list(Path(argparse.__file__).read_bytes()))
    windows = [{"input_ids": ids, "labels": ids} for ids in text.unfold(0, CONTEXT, CONTEXT)]
    with tempfile.TemporaryDirectory() as output:
        arguments = TrainingArguments(
            output,
            ddp_backend="mpi",
            # On a CPU, Trainer exchanges no gradients without this, whatever the backend.
            use_cpu=not torch.cuda.is_available(),
            ddp_find_unused_parameters=False,
            max_steps=30,
            learning_rate=3e-3,
            logging_steps=10,
            save_strategy="no",
            disable_tqdm=True,
        )
        sizes = {"n_positions": CONTEXT, "n_embd": 64, "n_layer": 2, "n_head": 4}
        model = GPT2LMHeadModel(GPT2Config(vocab_size=256, bos_token_id=0, eos_token_id=0, **sizes))
        Trainer(model, arguments, train_dataset=windows).train()
    if not ranks_agree(model, arguments.device):
        sys.exit("The ranks' weights differ.")
    if dist.get_rank() == 0:
        print(f"All {dist.get_world_size()} ranks hold the same weights ({dist.get_backend()}).")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
