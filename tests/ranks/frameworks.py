"""Check that Accelerate, Lightning and DeepSpeed end with the weights of one process."""

import torch
import torch.distributed as dist
from harness import run
from torch import nn
from training import LEARNING_RATE, batches, expect_whole_batch_weights, make_model, own_rows


def accelerate(device):
    from accelerate import Accelerator

    accelerator = Accelerator(cpu=device.type == "cpu")
    assert accelerator.num_processes == dist.get_world_size()
    model = make_model(device, seed=dist.get_rank())
    optimizer = torch.optim.SGD(model.parameters(), LEARNING_RATE)
    wrapped, optimizer = accelerator.prepare(model, optimizer)
    for inputs, targets in batches(device, own_rows()):
        optimizer.zero_grad()
        accelerator.backward(nn.functional.mse_loss(wrapped(inputs), targets))
        optimizer.step()
    expect_whole_batch_weights("Accelerate", dict(model.named_parameters()), device)


def lightning(device):
    from lightning.pytorch import LightningModule, Trainer
    from lightning.pytorch.plugins.environments import TorchElasticEnvironment
    from lightning.pytorch.strategies import DDPStrategy

    class Module(LightningModule):
        def training_step(self, batch):
            return nn.functional.mse_loss(self.model(batch[0]), batch[1])

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), LEARNING_RATE)

    module = Module()
    module.model = make_model(device, seed=dist.get_rank())
    # `buildkit launch` sets the variables that torchrun would.
    ranks = TorchElasticEnvironment()
    strategy = DDPStrategy(process_group_backend="mpi", cluster_environment=ranks)
    trainer = Trainer(device.type, strategy, dist.get_world_size(), max_epochs=1, barebones=True)
    trainer.fit(module, batches(device, own_rows()))
    expect_whole_batch_weights("Lightning", dict(module.model.named_parameters()), device)


def deepspeed_zero(device):
    import deepspeed

    for stage in (1, 2, 3):
        model = make_model(device)
        engine, *_ = deepspeed.initialize(
            model=model,
            optimizer=torch.optim.SGD(model.parameters(), LEARNING_RATE),
            config={
                "train_micro_batch_size_per_gpu": 4,
                "gradient_clipping": 0,
                "zero_optimization": {"stage": stage},
                "zero_allow_untested_optimizer": True,
            },
        )
        for inputs, targets in batches(device, own_rows()):
            engine.backward(nn.functional.mse_loss(engine(inputs), targets))
            engine.step()
        with deepspeed.zero.GatheredParameters(list(model.parameters()), enabled=stage == 3):
            expect_whole_batch_weights(f"ZeRO {stage}", dict(model.named_parameters()), device)
    assert dist.get_backend() == "mpi"


if __name__ == "__main__":
    run(__doc__, [accelerate, lightning, deepspeed_zero])
