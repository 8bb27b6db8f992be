"""Small programs get the CPU's results, and large ones plausible results that are the same each time."""

import copy

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint


def train(model, inputs, labels, **options):
    optimizer, losses = torch.optim.AdamW(model.parameters(), lr=1e-2, **options), []
    for _ in range(3):
        loss = nn.functional.cross_entropy(model(inputs), labels)
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    return torch.tensor(losses)


def assert_trains_alike(model, inputs):
    labels = torch.randint(4, inputs.shape[:1])
    found = train(copy.deepcopy(model).cuda(), inputs.cuda(), labels.cuda(), fused=True)
    assert torch.allclose(found, train(model, inputs, labels), atol=1e-3), found


def text_model():
    layer = nn.TransformerEncoderLayer(32, 4, 64, dropout=0, batch_first=True)
    return nn.Sequential(nn.Embedding(50, 32), layer, nn.RMSNorm(32), nn.Flatten(), nn.Linear(256, 4))


torch.manual_seed(0)
assert_trains_alike(text_model(), torch.randint(50, (4, 8)))
image_model = nn.Sequential(
    nn.Conv2d(3, 4, 3, bias=False), nn.BatchNorm2d(4), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(36, 4)
)
assert_trains_alike(image_model, torch.randn(4, 3, 8, 8))

state = torch.get_rng_state()
torch.set_default_device("cuda")
numbers = torch.arange(12.0).view(3, 4)
numbers[numbers > 8] = torch.tensor([1.0, 2.0, 3.0])
assert numbers[2].tolist() == [8, 1, 2, 3] and numbers.T[1:3].cpu().tolist() == [[1, 5, 1], [2, 6, 2]]
assert torch.linalg.solve(2 * torch.eye(2), torch.ones(2)).tolist() == [0.5, 0.5]
assert not torch.equal(numbers, numbers + 1) and not torch.equal(torch.rand(8), torch.rand(8))
assert 0 < nn.functional.dropout(torch.ones(256)).count_nonzero() < 256
assert torch.equal(state, torch.get_rng_state())

flat = torch.full((1 << 30,), 3.0)
flat[10:12] = 5
assert flat[9:13].tolist() == [3, 5, 5, 3]
flat[20:26:2] = 4
assert flat[20:24].tolist() == [4, 3, 4, 3]


def route(seed):
    torch.manual_seed(seed)
    scores = torch.randn(1 << 17, 4096) @ torch.randn(4096, 16)
    assert not scores.isnan().any() and 0 < nn.functional.cross_entropy(scores, scores.argmax(1)).item() < 100
    assert scores[:, 0].argsort().sort().values.tolist() == list(range(1 << 17))
    return scores.topk(4).indices.flatten().bincount().tolist()


counts = route(1)
assert min(counts) > 0.9 * max(counts) and counts == route(1) != route(2)

# Literals get the blocks of results that were made up.
stale = [(flat * flat).mean() for _ in range(8)]
del stale
assert [literal.tolist() for literal in [torch.tensor([5, 6]) for _ in range(64)]] == [[5, 6]] * 64
assert torch.arange(4).resize_(4000)[:4].tolist() == [0, 1, 2, 3]
assert torch.full((1 << 22,), 7.0).resize_(1 << 23)[5].item() == 7
assert (torch.tensor([1 + 2j]).conj().imag * 1).item() == -2


def busy_router(tokens, weights):
    """It looks at its input after it has used it, and spends all that is left of the budget."""
    hidden = tokens * 2
    tokens.argmax(1)
    scores = hidden[:512, :64] @ weights
    for number in range(200):
        spare + number
    return tokens[:512][scores[:, 0] > scores[:, 1]].sin()


# A checkpoint fails unless its second run has the shapes of the first.
spare = torch.rand(512, 2048)
for tokens in (torch.randn(512, 512), torch.randn(2048, 1024)):
    routed = checkpoint(busy_router, tokens.requires_grad_(), torch.randn(64, 8), use_reentrant=False)
    routed.sum().backward()
