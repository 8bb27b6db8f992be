"""Generation with a key-value cache that is kept in pinned memory, and fetched on a side stream."""

import torch
from transformers import LlamaConfig, LlamaForCausalLM

config = LlamaConfig(vocab_size=512, hidden_size=128, intermediate_size=256, num_hidden_layers=4, num_attention_heads=4)
model = LlamaForCausalLM(config).to("cuda", torch.bfloat16)
prompts = torch.randint(3, 512, (2, 16)).cuda()
mask = torch.ones_like(prompts)
model.generate(prompts, attention_mask=mask, max_new_tokens=6, pad_token_id=0, cache_implementation="offloaded")
