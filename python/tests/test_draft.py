"""Draft attention's options reach it, and its route says what it computed."""

import pytest
import torch
from support import attend, gaussian, scores

import warploom


def test_draft_attention_follows_the_route_that_it_returns(device):
    q, k, v = gaussian(device, 3, 1, 5 + 2 * 81, 1, 64)
    options = {"prefix_tokens": 5, "sparsity_ratio": 0.5, "fp16_ratio": 0.25, "int8_ratio": 0.75}
    o, indices, counts, classes = warploom.draft_attention(q, k, v, video_shape=(2, 9, 9), return_route=True, **options)
    assert classes.flatten().bincount().tolist() == [8, 0, 6, 2]
    assert torch.equal(counts, (indices >= 0).sum(-1).int())
    patches = torch.tensor(warploom.draft_partition(9, 9), device=device)
    blocks = torch.cat([patches, patches + 2])
    visible = torch.ones(167, 167, dtype=torch.bool, device=device)
    visible[5:, 5:] = classes[0, 0][blocks][:, blocks] > 0
    expected = attend(scores(q.transpose(1, 2), k.transpose(1, 2)), v.transpose(1, 2), visible).transpose(1, 2)
    assert (o - expected).norm() <= 0.03 * expected.norm()
    assert warploom.draft_attention_is_available(device)


@pytest.mark.parametrize("return_route", [False, True])
def test_draft_attention_compiles(device, return_route):
    def call(q, k, v, grid):
        return warploom.draft_attention(q, k, v, video_shape=grid, return_route=return_route)

    compiled = torch.compile(call, fullgraph=True, backend="aot_eager", dynamic=True)
    for tokens, grid in [(77, (1, 7, 11)), (130, (2, 5, 13))]:
        given = (*gaussian(device, 3, 1, tokens, 1, 64), grid)
        torch.testing.assert_close(compiled(*given), call(*given), rtol=0, atol=0)


@pytest.mark.parametrize(
    "option", [{"draftmap_proxy": "median"}, {"prefix_query_precision": "fp8"}, {"sparsity_ratio": 1.0}]
)
def test_draft_attention_names_a_bad_option(device, option):
    q = gaussian(device, 1, 6, 1, 64)
    with pytest.raises(ValueError, match=next(iter(option))):
        warploom.draft_attention(q, q, q, video_shape=(1, 2, 3), **option)
