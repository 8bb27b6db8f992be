"""torchtitan's own trainer on random tokens. usage: torchtitan_train.py [CASE...] [torchtitan's options]

With no options it trains a few layers of a debug model for three steps.
"""

import dataclasses
import itertools
import os
import sys

import torch
from torch.nn.attention import SDPBackend
from torchtitan.components.dataloader import BaseDataLoader
from torchtitan.config import ConfigManager
from torchtitan.models.attention import ScaledDotProductAttentionWrapper
from torchtitan.protocols.train_spec import get_train_spec, register_train_spec
from torchtitan.tools.logging import init_logger
from torchtitan.train import Trainer

USUAL = "--model.name random --training.steps 3 --training.local_batch_size 4 --training.seq_len 128"
CASES = {
    "tp": "--parallelism.tensor_parallel_degree 2",
    "async_tp": "--parallelism.enable_async_tensor_parallel --compile.enable --compile.components model",
    "pp": "--parallelism.pipeline_parallel_degree 2 --parallelism.pipeline_parallel_schedule Interleaved1F1B",
    "cp": "--parallelism.context_parallel_degree 2",
    "ep": "--parallelism.expert_parallel_degree 2",
    "async": "--checkpoint.enable --checkpoint.interval 1 --checkpoint.async_mode async",
    # As in its published runs: FlashAttention-2, where it now prefers cuDNN, and RMSNorm before PyTorch fused it.
    "flash": "",
    "plain_norm": "",
}


class RandomTokens(BaseDataLoader):
    def __init__(self, dp_rank, job_config, **_others):
        self.chance = torch.Generator().manual_seed(dp_rank)
        self.shape = (job_config.training.local_batch_size, job_config.training.seq_len + 1)

    def __iter__(self):
        while True:
            tokens = torch.randint(2048, self.shape, generator=self.chance)
            yield {"input": tokens[:, :-1].contiguous()}, tokens[:, 1:].contiguous()

    def state_dict(self):
        return {}

    def load_state_dict(self, _state):
        pass


def plain_norm(self, x):
    wide = x.float()
    return (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + self.eps)).type_as(x) * self.weight


def models_of(spec, cases):
    """torchtitan has since dropped Llama 2, which differs from Llama 3 only in these sizes."""
    models = dict(spec.model_args)
    models["debugmodel"] = dataclasses.replace(models["debugmodel"], n_layers=4 if "pp" in cases else 2)
    if "ep" not in cases:
        models["llama2-70B"] = dataclasses.replace(models["70B"], vocab_size=32000)
        sizes = {"dim": 5120, "n_layers": 40, "n_heads": 40, "n_kv_heads": 40, "multiple_of": 256}
        models["llama2-13B"] = dataclasses.replace(models["llama2-70B"], ffn_dim_multiplier=None, **sizes)
    return models


if __name__ == "__main__":
    cases = list(itertools.takewhile(CASES.__contains__, sys.argv[1:]))
    spec = get_train_spec("deepseek_v3" if "ep" in cases else "llama3")
    if "flash" in cases:
        ScaledDotProductAttentionWrapper.sdpa_backends = [SDPBackend.FLASH_ATTENTION]
    if "plain_norm" in cases:
        torch.nn.RMSNorm.forward = plain_norm
    changes = {"build_dataloader_fn": RandomTokens, "build_tokenizer_fn": None, "state_dict_adapter": None}
    register_train_spec("random", dataclasses.replace(spec, model_args=models_of(spec, cases), **changes))
    options = " ".join([USUAL, *map(CASES.get, cases)]).split()
    options += ["--metrics.log_freq", "1", "--job.dump_folder", os.environ["SKEW_TEST_FOLDER"]]
    init_logger()
    trainer = Trainer(ConfigManager().parse_args([*options, *sys.argv[1 + len(cases) :]]))
    trainer.train()
    trainer.close()
    torch.distributed.destroy_process_group()
