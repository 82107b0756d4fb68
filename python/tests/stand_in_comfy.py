"""As much of ComfyUI as the nodes meet: its hooks, round a stack of FLUX blocks. Importing this installs it."""

import copy
import functools
import sys
import uuid
from types import SimpleNamespace

import torch
import torch.nn.functional as F
from flux_support import random_layer, rotations
from support import gaussian

from warploom.comfy import nodes


class Quantized:
    """A weight that holds its scale."""

    def __init__(self, codes, scale):
        self._qdata, self._params = codes, SimpleNamespace(scale=scale)
        self.dtype, self.device, self.requires_grad = torch.bfloat16, codes.device, False


class Linear(torch.nn.Module):
    __module__ = "comfy.ops"

    def __init__(self, outputs, inputs, dtype, stored):
        super().__init__()
        self.weight, self.scale_weight, self.bias = random_layer("cpu", outputs, inputs, dtype, stored)
        self.weight_function, self.weight_lowvram_function, self.borrowed = [], None, 0

    def forward(self, x):
        weight, bias, _ = cast_bias_weight(self, x.dtype, x.device, x.dtype)
        if isinstance(weight, Quantized):
            weight = (weight._qdata.float() * weight._params.scale).to(x.dtype)
        return F.linear(x, weight if self.scale_weight is None else weight * self.scale_weight, bias)


def cast_bias_weight(layer, dtype, device, bias_dtype, offloadable=False, compute_dtype=None, want_requant=False):
    layer.borrowed += offloadable
    weight = layer.weight if layer.weight.dtype == dtype else layer.weight.to(dtype)
    if layer.weight_lowvram_function:
        merged = layer.weight_lowvram_function(weight.to(compute_dtype or dtype))
        weight = merged.to(layer.weight.dtype) if want_requant else merged
    return functools.reduce(lambda own, change: change(own), layer.weight_function, weight), layer.bias, None


def uncast_bias_weight(layer, *_):
    layer.borrowed -= 1


def own_attention(
    q, k, v, heads, mask=None, attn_precision=None, skip_reshape=False, skip_output_reshape=False, **named
):
    if not skip_reshape:
        size = q.shape[2] // heads
        q, k, v = (x.unflatten(2, (-1, size)).transpose(1, 2) for x in (q, k, v))
    mask = mask[:, None] if mask is not None and mask.ndim == 3 else mask
    o = F.scaled_dot_product_attention(q, k, v, mask, scale=named.get("scale"), enable_gqa=True)
    return o if skip_output_reshape else o.transpose(1, 2).flatten(2)


def optimized_attention(*positional, **named):
    override = named["transformer_options"].get("optimized_attention_override")
    return override(own_attention, *positional, **named) if override else own_attention(*positional, **named)


class SingleStreamBlock(torch.nn.Module):
    def __init__(self, dtype, stored):
        super().__init__()
        self.modulation, self.mlp_act = torch.nn.Module(), torch.nn.GELU("tanh")
        shapes = (384, 128), (448, 128), (128, 192)
        self.modulation.lin, self.linear1, self.linear2 = (Linear(*shape, dtype, stored) for shape in shapes)
        query, key = (SimpleNamespace(scale=1 + gaussian("cpu", 128, dtype=dtype) / 4) for _ in range(2))
        self.norm = SimpleNamespace(query_norm=query, key_norm=key)

    def forward(self, img, vec, pe, attn_mask, transformer_options):
        shift, scale, gate = self.modulation.lin(F.silu(vec))[:, None].chunk(3, -1)
        *heads, z = self.linear1(F.layer_norm(img, [128], eps=1e-6) * (1 + scale) + shift).split(128, -1)
        q, k, v = (own[:, None] for own in heads)
        q, k = (
            F.rms_norm(q, [128], self.norm.query_norm.scale, 1e-6),
            F.rms_norm(k, [128], self.norm.key_norm.scale, 1e-6),
        )
        q, k = ((pe @ own.float().unflatten(-1, (64, 2, 1))).flatten(-3).to(v.dtype) for own in (q, k))
        attn = optimized_attention(
            q, k, v, 1, mask=attn_mask, skip_reshape=True, transformer_options=transformer_options
        )
        return img + gate * self.linear2(torch.cat([attn, self.mlp_act(z)], -1))


class Flux:
    __module__ = "comfy.ldm.flux.model"
    patch_size = 1

    def __init__(self, depth, dtype, stored):
        self.single_blocks, self.dtype = [SingleStreamBlock(dtype, stored) for _ in range(depth)], dtype

    def __call__(self, latent, sigma, _concatenated, text, _control, options):
        x = torch.cat([text, latent.flatten(2).mT], 1).to(self.dtype)
        pe = rotations(torch.arange(x.shape[1])[:, None] * torch.logspace(0, -3, 64))[None, None]
        shared = {
            "vec": (sigma * torch.arange(128)).cos().expand(len(x), -1).to(self.dtype),
            "pe": pe,
            "attn_mask": None,
        }
        y = x
        for index, block in enumerate(self.single_blocks):
            patch = options.get("patches_replace", {}).get("dit", {}).get(("single_block", index))
            arguments = {"img": y, **shared, "transformer_options": options}
            original = functools.partial(lambda block, arguments: {"img": block(**arguments)}, block)
            y = (patch(arguments, {"original_block": original}) if patch else original(arguments))["img"]
        return (y - x)[:, text.shape[1] :].mT.reshape(latent.shape).float()


class Patcher:
    def __init__(self, depth=1, dtype=torch.bfloat16, stored=None):
        torch.manual_seed(1)
        self.network, self.model_options, self.hooks = Flux(depth, dtype, stored), {"transformer_options": {}}, []

    def clone(self):
        clone = copy.copy(self)
        clone.model_options, clone.hooks = copy.deepcopy(self.model_options), self.hooks[:]
        return clone

    def get_model_object(self, name):
        return {"diffusion_model": self.network}[name]

    def set_model_patch_replace(self, patch, name, kind, index):
        options = self.model_options["transformer_options"]
        options.setdefault("patches_replace", {}).setdefault(name, {})[kind, index] = patch

    def add_wrapper_with_key(self, kind, key, hook):
        self.hooks.append((kind, key, hook))

    add_callback_with_key = add_wrapper_with_key

    def get_wrappers(self, kind, key=None):
        return [hook for own, name, hook in self.hooks if own == kind and key in (None, name)]

    def wrapped(self, kind, inner):
        for hook in self.get_wrappers(kind):
            executor = functools.partial(inner)
            executor.class_obj = SimpleNamespace(diffusion_model=self.network)
            inner = functools.partial(hook, executor)
        return inner

    def sample(self, steps, height, width, texts=(3,), at=(0,), tiles=1):
        """How far Euler steps move some noise. Each evaluates the model `at` these shares of the way to the next."""
        torch.manual_seed(2)
        noise, sigmas = torch.randn(1, 128, height, width) / 8, torch.linspace(1, 0, steps + 1)
        prompts, x = {uuid.uuid4(): torch.randn(1, tokens, 128) / 8 for tokens in texts}, noise

        def call(x, sigma, name):
            options = {
                **self.model_options["transformer_options"],
                "sigmas": sigma,
                "sample_sigmas": sigmas,
                "uuids": [name],
            }
            return self.wrapped("apply_model", self.network)(x, sigma, None, prompts[name], None, options)

        def predict(x, sigma):
            return sum(torch.cat([call(tile, sigma, name) for tile in x.chunk(tiles, 3)], 3) for name in prompts)

        for now, then in zip(sigmas[:-1], sigmas[1:], strict=True):
            slopes = [self.wrapped("predict_noise", predict)(x, now.lerp(then, share)[None]) for share in at]
            x = x + (then - now) * sum(slopes) / len(at)
        for callback in self.get_wrappers("on_cleanup"):
            callback(self)
        return x - noise


memory = SimpleNamespace(get_free_memory=lambda _: 1 << 40)
wrappers = SimpleNamespace(APPLY_MODEL="apply_model", PREDICT_NOISE="predict_noise")
sys.modules |= {
    "comfy": SimpleNamespace(),
    "comfy.ldm.flux.layers": SimpleNamespace(SingleStreamBlock=SingleStreamBlock),
    "comfy.ldm.modules.attention": SimpleNamespace(optimized_attention=optimized_attention),
    "comfy.model_management": memory,
    "comfy.ops": SimpleNamespace(cast_bias_weight=cast_bias_weight, uncast_bias_weight=uncast_bias_weight),
    "comfy.patcher_extension": SimpleNamespace(
        WrappersMP=wrappers, CallbacksMP=SimpleNamespace(ON_CLEANUP="on_cleanup")
    ),
}


def patched(model, name, **settings):
    """Runs a node as ComfyUI does, with the defaults of its widgets."""
    node = getattr(nodes, f"Warploom{name}")
    widgets = {
        name: own[1]["default"] for group in node.INPUT_TYPES().values() for name, own in group.items() if own[1:]
    }
    (clone,) = getattr(node(), node.FUNCTION)(model=model, **widgets | settings)
    return clone
