"""Megatron Core on four layers of a GPT, with TP 2 and the distributed optimizer, and without Transformer Engine."""

import os

import torch
from megatron.core import parallel_state
from megatron.core.distributed import DistributedDataParallel, DistributedDataParallelConfig, finalize_model_grads
from megatron.core.models.gpt import GPTModel
from megatron.core.models.gpt.gpt_layer_specs import get_gpt_layer_local_spec
from megatron.core.optimizer import OptimizerConfig, get_megatron_optimizer
from megatron.core.pipeline_parallel import get_forward_backward_func
from megatron.core.tensor_parallel.random import model_parallel_cuda_manual_seed
from megatron.core.transformer import TransformerConfig
from megatron.core.transformer.module import Float16Module

VOCABULARY, LENGTH = 51200, 2048


def forward(_data, model):
    tokens = torch.randint(VOCABULARY, (1, LENGTH)).cuda()
    losses = model(tokens, torch.arange(LENGTH).expand(1, -1).cuda(), None, labels=tokens)
    return losses, lambda output: (output.float().mean(), {})


def train():
    config = TransformerConfig(
        num_layers=4,
        hidden_size=4096,
        num_attention_heads=32,
        tensor_model_parallel_size=2,
        bf16=True,
        params_dtype=torch.bfloat16,
        add_bias_linear=False,
        hidden_dropout=0.0,
        attention_dropout=0.0,
        finalize_model_grads_func=finalize_model_grads,
    )
    parallel_state.initialize_model_parallel(config.tensor_model_parallel_size)
    model_parallel_cuda_manual_seed(1)
    model = GPTModel(config, get_gpt_layer_local_spec(), VOCABULARY, LENGTH, share_embeddings_and_output_weights=True)
    sharding = DistributedDataParallelConfig(grad_reduce_in_fp32=True, use_distributed_optimizer=True)
    chunks = [DistributedDataParallel(config, sharding, Float16Module(config, model.cuda()))]
    optimizer = get_megatron_optimizer(OptimizerConfig(lr=1e-3, bf16=True, use_distributed_optimizer=True), chunks)
    for _ in range(3):
        chunks[0].zero_grad_buffer()
        optimizer.zero_grad()
        get_forward_backward_func()(
            forward_step_func=forward,
            data_iterator=[None],
            model=chunks,
            num_microbatches=1,
            seq_length=LENGTH,
            micro_batch_size=1,
            forward_only=False,
        )
        optimizer.step()
    torch.cuda.synchronize()


if __name__ == "__main__":
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    torch.distributed.init_process_group("nccl")
    train()
    torch.distributed.destroy_process_group()
