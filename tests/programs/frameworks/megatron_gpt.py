"""Megatron Core's GPT, with the distributed optimizer and both of its overlaps. usage: megatron_gpt.py CASE...

dp: data parallel. tp: tensor parallel, with a checkpoint. pp: an interleaved pipeline. moe: all-to-all experts.
3d: tensor, pipeline and data parallel at once.
"""

import os
import sys

import torch
from megatron.core import dist_checkpointing, parallel_state
from megatron.core.distributed import DistributedDataParallel, DistributedDataParallelConfig, finalize_model_grads
from megatron.core.models.gpt import GPTModel
from megatron.core.models.gpt.gpt_layer_specs import get_gpt_layer_local_spec
from megatron.core.optimizer import OptimizerConfig, get_megatron_optimizer
from megatron.core.pipeline_parallel import get_forward_backward_func
from megatron.core.tensor_parallel.random import model_parallel_cuda_manual_seed
from megatron.core.transformer import TransformerConfig
from megatron.core.transformer.module import Float16Module
from megatron.core.transformer.moe import moe_utils

VOCABULARY, LENGTH, BATCH = 1024, 128, 2
CASES = {
    "dp": {},
    "tp": {"tensor_model_parallel_size": 2},
    "pp": {
        "pipeline_model_parallel_size": 2,
        "virtual_pipeline_model_parallel_size": 2,
        "overlap_p2p_comm": True,
        "batch_p2p_comm": False,
    },
    "3d": {"tensor_model_parallel_size": 4, "pipeline_model_parallel_size": 2},
    "moe": {
        "expert_model_parallel_size": 2,
        "num_moe_experts": 4,
        "moe_token_dispatcher_type": "alltoall",
        "add_bias_linear": False,
    },
}


def forward(_data, model):
    tokens = torch.randint(VOCABULARY, (BATCH, LENGTH)).cuda()
    losses = model(tokens, torch.arange(LENGTH).expand(BATCH, -1).cuda(), None, labels=tokens)
    return losses, lambda output: (output.float().mean(), {})


def build_chunk(config, stage):
    where = {} if stage is None else {"ignore_virtual": False, "vp_stage": stage}
    model = GPTModel(
        config,
        get_gpt_layer_local_spec(config.num_moe_experts),
        VOCABULARY,
        LENGTH,
        pre_process=parallel_state.is_pipeline_first_stage(**where),
        post_process=parallel_state.is_pipeline_last_stage(**where),
        vp_stage=stage,
    )
    overlaps = DistributedDataParallelConfig(
        grad_reduce_in_fp32=True,
        overlap_grad_reduce=True,
        overlap_param_gather=True,
        use_distributed_optimizer=True,
        bucket_size=500_000,
    )
    return DistributedDataParallel(config, overlaps, Float16Module(config, model.cuda()))


def train(case):
    config = TransformerConfig(
        num_layers=4 if case == "pp" else 2,
        hidden_size=256,
        num_attention_heads=4,
        bf16=True,
        params_dtype=torch.bfloat16,
        pipeline_dtype=torch.bfloat16,
        finalize_model_grads_func=finalize_model_grads,
        **CASES[case],
    )
    stages = config.virtual_pipeline_model_parallel_size
    parallel_state.initialize_model_parallel(
        config.tensor_model_parallel_size,
        config.pipeline_model_parallel_size,
        stages,
        expert_model_parallel_size=config.expert_model_parallel_size,
    )
    torch.manual_seed(1)
    model_parallel_cuda_manual_seed(1)
    chunks = [build_chunk(config, stage) for stage in (range(stages) if stages else [None])]
    config.no_sync_func = [chunk.no_sync for chunk in chunks] if stages else chunks[0].no_sync
    settings = OptimizerConfig(lr=1e-3, bf16=True, use_distributed_optimizer=True, overlap_param_gather=True)
    optimizer = get_megatron_optimizer(settings, chunks)
    for _ in range(2):
        for chunk in chunks:
            chunk.zero_grad_buffer()
        optimizer.zero_grad()
        get_forward_backward_func()(
            forward_step_func=forward,
            data_iterator=[None] * len(chunks),
            model=chunks,
            num_microbatches=2,
            seq_length=LENGTH,
            micro_batch_size=BATCH,
            forward_only=False,
        )
        optimizer.step()
    if case == "tp":
        dist_checkpointing.save(chunks[0].module.sharded_state_dict(), os.environ["SKEW_TEST_FOLDER"])
    torch.cuda.synchronize()
    parallel_state.destroy_model_parallel()


if __name__ == "__main__":
    moe_utils.te_general_gemm = None  # 0.16.1 leaves it undefined without Transformer Engine
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    torch.distributed.init_process_group("nccl")
    for name in sys.argv[1:]:
        train(name)
    torch.distributed.destroy_process_group()
