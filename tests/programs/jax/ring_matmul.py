"""A matmul whose left operand goes round a ring of GPUs, so that each transfer overlaps a product.

With `memcpy`, XLA is told to carry out the ring's transfers as peer copies. The program is right either way.
"""

import os
import sys

FLAGS = "--xla_gpu_enable_latency_hiding_scheduler=true --xla_gpu_enable_triton_gemm=false"
os.environ["XLA_FLAGS"] = FLAGS + (" --xla_gpu_use_memcpy_local_p2p=true" if sys.argv[1] == "memcpy" else "")

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

if hasattr(jax, "shard_map"):
    shard_map = jax.shard_map
else:
    from jax.experimental.shard_map import shard_map

GPUS = jax.device_count()
mesh = Mesh(np.array(jax.devices()), ("ring",))
by_rows, by_columns = PartitionSpec("ring", None), PartitionSpec(None, "ring")


def ring_matmul(rows, weights):
    products = []
    for step in range(GPUS):
        products.append(rows @ weights)
        if step < GPUS - 1:
            rows = jax.lax.ppermute(rows, "ring", [(gpu, (gpu + 1) % GPUS) for gpu in range(GPUS)])
    return jnp.concatenate(products)


def ones(shape, spec):
    return jax.jit(lambda: jnp.ones(shape, jnp.bfloat16), out_shardings=NamedSharding(mesh, spec))()


step = jax.jit(shard_map(ring_matmul, mesh=mesh, in_specs=(by_rows, by_columns), out_specs=by_columns))
x, w = ones((8192, 4096), by_rows), ones((4096, 8192), by_columns)
for _ in range(3):
    y = step(x, w)
y.block_until_ready()
