"""A few steps of a small transformer, sharded over a mesh of GPUs, with the things that a training loop does around them.

The layers run in a `scan`, batches come from NumPy, the weights are donated, and the loss is read on the host.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

LAYERS, WIDTH, HEADS, TOKENS, BATCH, WORDS = 3, 256, 4, 128, 8, 512
mesh = Mesh(np.array(jax.devices()).reshape(-1, 2), ("data", "model"))


def sharded(*axes):
    return NamedSharding(mesh, PartitionSpec(*axes))


def initialize(key):
    def normal(*shape):
        return jax.random.normal(key, shape, jnp.bfloat16)

    layers = {"qkv": normal(LAYERS, WIDTH, 3 * WIDTH), "out": normal(LAYERS, WIDTH, WIDTH)}
    return {"words": normal(WORDS, WIDTH), "layers": layers}


def layer(x, weights):
    q, k, v = jnp.split((x @ weights["qkv"]).reshape(BATCH, TOKENS, HEADS, -1), 3, axis=-1)
    return x + jax.nn.dot_product_attention(q, k, v, is_causal=True).reshape(x.shape) @ weights["out"], None


def loss_of(weights, tokens):
    x, _ = jax.lax.scan(layer, weights["words"][tokens], weights["layers"])
    chances = jax.nn.log_softmax((x @ weights["words"].T).astype(jnp.float32))
    return -jnp.take_along_axis(chances, jnp.roll(tokens, -1, 1)[..., None], -1).mean()


def step(weights, tokens):
    loss, gradients = jax.value_and_grad(loss_of)(weights, tokens)
    return jax.tree.map(lambda weight, gradient: weight - 0.01 * gradient, weights, gradients), loss


layout = {
    "words": sharded("data"),
    "layers": {"qkv": sharded(None, "data", "model"), "out": sharded(None, "model", "data")},
}
weights = jax.jit(initialize, out_shardings=layout)(jax.random.key(0))
step = jax.jit(step, donate_argnums=0, out_shardings=(layout, sharded()))
for number in range(4):
    weights, loss = step(weights, jax.device_put(np.ones((BATCH, TOKENS), np.int32), sharded("data")))
    if number % 2:
        print(float(loss))
jax.device_get(jax.device_put(weights["words"], jax.devices()[-1]))
