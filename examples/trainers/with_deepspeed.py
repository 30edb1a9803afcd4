"""DeepSpeed's ZeRO, on CPUs. DeepSpeed's first run compiles an extension of its own.

deepspeed --num_gpus 2 examples/trainers/with_deepspeed.py --stage 3
"""

import deepspeed
import task
import torch.distributed as dist


def main() -> None:
    parser = task.options(__doc__)
    parser.add_argument("--stage", type=int, choices=(1, 2, 3), default=2)
    parser.add_argument("--local_rank", help="given by DeepSpeed's launcher")
    args = parser.parse_args()
    deepspeed.init_distributed(args.backend)
    model, losses = task.Classifier(), []
    config = {
        "train_micro_batch_size_per_gpu": task.batch_size(dist.get_world_size()),
        "zero_optimization": {
            "stage": args.stage,
            # The defaults suit large models: buckets of 2 GB, and small weights left whole.
            "reduce_bucket_size": 10**5,
            "stage3_param_persistence_threshold": 0,
        },
        "gradient_clipping": 0,
        "zero_allow_untested_optimizer": True,
    }
    engine, *_ = deepspeed.initialize(model=model, optimizer=task.sgd(model), config=config)
    batch = task.Points()[dist.get_rank() :: dist.get_world_size()]
    for _ in range(task.EPOCHS):
        loss = engine(**batch)["loss"]
        engine.backward(loss)
        engine.step()
        losses.append(loss.item())
    task.report(losses)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
