"""Correct uses of JAX, each of which takes another path through XLA's runtime. The arguments name those to run."""

import queue
import sys
import threading

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

if hasattr(jax, "shard_map"):
    shard_map = jax.shard_map
else:
    from jax.experimental.shard_map import shard_map

GPUS = jax.device_count()
mesh = Mesh(np.array(jax.devices()), ("gpus",))
rows, whole = PartitionSpec("gpus"), PartitionSpec()


def ones(*shape, spec=rows, dtype=np.float32):
    return jax.device_put(np.ones(shape, dtype), NamedSharding(mesh, spec))


def thrice(function, *arguments):
    compiled = jax.jit(function)
    jax.device_get([compiled(*arguments) for _ in range(3)])


def eager():
    x = jax.random.normal(jax.random.key(0), (64, 64))
    print(
        jnp.tanh(x @ x).at[3].set(1).sum(), jnp.einsum("bij,bjk->bik", x.reshape(4, 32, 32), x.reshape(4, 32, 32)).shape
    )


def sorting():
    def pick(x):
        return jnp.sort(x.ravel()), jnp.argsort(x), lax.top_k(x, 4), jnp.cumsum(x, 1), x.at[x.argmax(0)].add(1)

    thrice(pick, jnp.ones((128, 2048)))


def layers():
    def loss(weights, x):
        for w in weights:
            x = x + jax.nn.gelu(jax.nn.standardize(x) @ w)
        return x.sum()

    thrice(jax.grad(loss), [ones(256, 256) for _ in range(6)], ones(64, 256))


def convolution():
    def loss(filters, images):
        for _ in range(2):
            images = jax.nn.relu(lax.conv(images, filters, (1, 1), "SAME") + 1)
        return lax.reduce_window(images, -jnp.inf, lax.max, (1, 1, 2, 2), (1, 1, 2, 2), "VALID").sum()

    thrice(jax.grad(loss), ones(16, 16, 3, 3, spec=whole), ones(2 * GPUS, 16, 32, 32))


def attention():
    def loss(q, k, v):
        return jax.nn.dot_product_attention(q, k, v, is_causal=True, implementation="cudnn").sum()

    thrice(jax.grad(loss, (0, 1, 2)), *(ones(GPUS, 256, 4, 64, dtype=jnp.bfloat16) for _ in range(3)))


def pmap():
    step = jax.pmap(lambda w, x: w - lax.pmean(jax.grad(lambda w: jnp.tanh(x @ w).sum())(w), "gpus"), "gpus")
    weights = np.ones((GPUS, 256, 256), np.float32)
    for _ in range(3):
        weights = step(weights, np.ones((GPUS, 32, 256), np.float32))
    np.asarray(weights)


def collectives():
    def exchange(x):
        x = lax.all_to_all(x, "gpus", 1, 0, tiled=True)
        x = lax.psum_scatter(lax.all_gather(x, "gpus", tiled=True) * 2, "gpus", tiled=True)
        return lax.ppermute(x, "gpus", [(gpu, gpu + 1) for gpu in range(GPUS - 1)]) + lax.psum(x, "gpus")

    for size in (64, 2048):
        thrice(shard_map(exchange, mesh=mesh, in_specs=rows, out_specs=rows), ones(size, size))


def control():
    def settle(x):
        x = lax.while_loop(lambda x: x.sum() > 1, lambda x: jnp.tanh(x @ x), x)
        x = lax.cond(x.max() > 0, lambda x: x @ x, lambda x: -x, x)
        return lax.switch(x.argmax(), [jnp.sin, jnp.cos, jnp.exp], x)

    thrice(settle, ones(256, 256))


def branches_once():
    """Both branches communicate, and one call can take only one of them."""
    choose = jax.jit(lambda x: lax.cond(x.max() > 0, lambda x: x @ x, lambda x: x - x.sum(0), x))
    choose(ones(256, 256)).block_until_ready()


def offload():
    policy = jax.checkpoint_policies.offload_dot_with_no_batch_dims("device", "pinned_host")
    layer = jax.checkpoint(lambda x, w: (jnp.tanh(x @ w), None), policy=policy)
    weights = ones(3, 256, 256, spec=whole)
    thrice(jax.grad(lambda weights, x: lax.scan(layer, x, weights)[0].sum()), weights, ones(64, 256))
    parked = jax.device_put(weights, weights.sharding.with_memory_kind("pinned_host"))
    jax.device_put(parked, weights.sharding).block_until_ready()


def callbacks():
    def report(x):
        jax.debug.print("{}", x.sum())
        return jax.pure_callback(np.sin, x, x) * 2

    thrice(report, jnp.ones((8, 8)))


def prefetch():
    batches = queue.Queue(2)
    loader = threading.Thread(target=lambda: [batches.put(ones(1024, 1024)) for _ in range(6)])
    loader.start()
    step, total = jax.jit(lambda total, x: total + x @ x, donate_argnums=0), ones(1024, 1024)
    for _ in range(6):
        total = step(total, batches.get())
    loader.join()
    jax.device_put(total, NamedSharding(mesh, PartitionSpec(None, "gpus"))).block_until_ready()


def pallas():
    from jax.experimental import pallas as pl
    from jax.experimental.pallas import triton

    def double(x, out):
        out[...] = 2 * x[...]

    x = jnp.ones((64, 64))
    options = getattr(triton, "CompilerParams", None) or triton.TritonCompilerParams
    thrice(pl.pallas_call(double, jax.ShapeDtypeStruct(x.shape, x.dtype), compiler_params=options()), x)


for name in sys.argv[1:]:
    globals()[name]()
