"""torchtitan's own trainer, on two layers of its debug models and random tokens. usage: torchtitan_train.py CASE..."""

import dataclasses
import os
import sys

import torch
from torchtitan.components.dataloader import BaseDataLoader
from torchtitan.protocols.train_spec import get_train_spec, register_train_spec
from torchtitan.train import Trainer, main

BATCH, LENGTH = 4, 128
OPTIONS = {
    "tp": "--parallelism.tensor_parallel_degree 2",
    "pp": "--parallelism.pipeline_parallel_degree 2 --parallelism.pipeline_parallel_schedule Interleaved1F1B",
    "cp": "--parallelism.context_parallel_degree 2",
    "ep": "--parallelism.expert_parallel_degree 2",
    "async": "--checkpoint.enable --checkpoint.interval 1 --checkpoint.async_mode async",
}


class RandomTokens(BaseDataLoader):
    def __init__(self, dp_rank, **_others):
        self.chance = torch.Generator().manual_seed(dp_rank)

    def __iter__(self):
        while True:
            tokens = torch.randint(2048, (BATCH, LENGTH + 1), generator=self.chance)
            yield {"input": tokens[:, :-1].contiguous()}, tokens[:, 1:].contiguous()

    def state_dict(self):
        return {}

    def load_state_dict(self, _state):
        pass


if __name__ == "__main__":
    cases = sys.argv[1:]
    spec = get_train_spec("deepseek_v3" if "ep" in cases else "llama3")
    model = dataclasses.replace(spec.model_args["debugmodel"], n_layers=4 if "pp" in cases else 2)
    changes = {"build_dataloader_fn": RandomTokens, "build_tokenizer_fn": None, "state_dict_adapter": None}
    register_train_spec("tiny", dataclasses.replace(spec, model_args={"debugmodel": model}, **changes))
    options = f"--model.name tiny --training.steps 3 --training.local_batch_size {BATCH} --training.seq_len {LENGTH}"
    options += "".join(f" {OPTIONS[case]}" for case in cases)
    sys.argv[1:] = [*options.split(), "--metrics.log_freq", "1", "--job.dump_folder", os.environ["SKEW_TEST_FOLDER"]]
    main(Trainer)
