"""Hugging Face's Trainer on a tiny Llama, with a checkpoint. usage: hf_trainer.py ddp|fsdp"""

import os
import sys

import torch
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments

config = LlamaConfig(vocab_size=512, hidden_size=128, intermediate_size=256, num_hidden_layers=2, num_attention_heads=4)
rows = torch.randint(512, (32, 32), generator=torch.Generator().manual_seed(0))
strategy = {"ddp": {}, "fsdp": {"fsdp": "full_shard auto_wrap"}}[sys.argv[1]]
arguments = TrainingArguments(
    os.environ["SKEW_TEST_FOLDER"],
    max_steps=3,
    per_device_train_batch_size=2,
    gradient_accumulation_steps=2,
    bf16=True,
    logging_steps=1,
    save_steps=2,
    report_to=[],
    disable_tqdm=True,
    **strategy,
)
Trainer(LlamaForCausalLM(config), arguments, train_dataset=[{"input_ids": row, "labels": row} for row in rows]).train()
torch.distributed.destroy_process_group()
