"""Lightning's DDP in mixed precision, with validation, synchronised metrics and a checkpoint.

usage: lightning_fit.py as_it_is|waits
"""

import os
import sys

import lightning
import torch
from torch.utils.data import DataLoader, TensorDataset


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.Sequential(torch.nn.Linear(64, 128), torch.nn.GELU(), torch.nn.Linear(128, 10))

    def on_fit_start(self):
        if sys.argv[1] == "waits":  # for the stream on which Lightning has had DDP broadcast the weights
            torch.cuda.synchronize()

    def training_step(self, batch):
        return torch.nn.functional.cross_entropy(self.layers(batch[0]), batch[1])

    def validation_step(self, batch):
        self.log("loss", self.training_step(batch), sync_dist=True)

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters())


loader = DataLoader(TensorDataset(torch.randn(64, 64), torch.randint(10, (64,))), batch_size=8, pin_memory=True)
trainer = lightning.Trainer(
    accelerator="cuda",
    devices=2,
    strategy="ddp",
    precision="16-mixed",
    gradient_clip_val=1,
    max_epochs=2,
    logger=False,
    enable_progress_bar=False,
    default_root_dir=os.environ["SKEW_TEST_FOLDER"],
    callbacks=lightning.pytorch.callbacks.ModelCheckpoint(monitor="loss"),
)
trainer.fit(Classifier(), loader, loader)
