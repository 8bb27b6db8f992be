"""torchtitan's own trainer on four layers of Llama 3 8B, with random tokens and per-op recomputation."""

import dataclasses
import tempfile

import torch
from torchtitan.components.dataloader import BaseDataLoader
from torchtitan.config import ConfigManager
from torchtitan.protocols.train_spec import get_train_spec, register_train_spec
from torchtitan.train import Trainer

LAYERS, LENGTH = 4, 4096


class RandomTokens(BaseDataLoader):
    def __init__(self, **_others):
        pass

    def __iter__(self):
        while True:
            tokens = torch.randint(2048, (1, LENGTH + 1))
            yield {"input": tokens[:, :-1].contiguous()}, tokens[:, 1:].contiguous()

    def state_dict(self):
        return {}

    def load_state_dict(self, _state):
        pass


if __name__ == "__main__":
    spec = get_train_spec("llama3")
    model = dataclasses.replace(spec.model_args["8B"], n_layers=LAYERS)
    changes = {"build_dataloader_fn": RandomTokens, "build_tokenizer_fn": None, "state_dict_adapter": None}
    register_train_spec("short", dataclasses.replace(spec, model_args={"debugmodel": model}, **changes))
    options = f"--model.name short --training.steps 3 --training.local_batch_size 1 --training.seq_len {LENGTH}"
    options += " --activation_checkpoint.mode selective --activation_checkpoint.selective_ac_option op"
    with tempfile.TemporaryDirectory() as folder:
        trainer = Trainer(ConfigManager().parse_args([*options.split(), "--job.dump_folder", folder]))
        trainer.train()
        trainer.close()
    torch.distributed.destroy_process_group()
