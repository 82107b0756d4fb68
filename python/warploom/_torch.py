"""`torch.ops.warploom`, through which calls go when PyTorch traces them. Eager calls skip the dispatcher."""

import functools
import itertools
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._C import _is_tracing, _len_torch_dispatch_stack
from torch.compiler import is_dynamo_compiling

from . import _native

_native.attach_torch(torch)
LIBRARY = torch.library.Library("warploom", "DEF")
NATIVE = vars(_native)
SCHEMA_TYPES = {"read": "Tensor?", "written": "Tensor(a{}!)?", "bool": "bool?", "int": "SymInt?", "float": "float?"}
#: Enough for the scales of every layer of a model.
KEPT_UPLOADS = 1024

#: A graph can hold no object of ours, so it names a kernel by its key here.
kernels: weakref.WeakValueDictionary[str, _native.Kernel] = weakref.WeakValueDictionary()
serial_numbers = itertools.count()


def is_traced() -> bool:
    """Whether something records or intercepts PyTorch's operators, and so must see ours."""
    return is_dynamo_compiling() or _len_torch_dispatch_stack() > 0 or _is_tracing()


def current_gpu() -> int:
    return torch.cuda.current_device() if torch.cuda.is_initialized() else 0


def float_tensor(values: Sequence[float], like: Tensor) -> Tensor:
    """The values as float32 on the device of `like`, with no wait for the device. It must not be written."""
    # A graph cannot hold a copy from memory that is about to be freed.
    if values and (is_traced() or like.is_cuda and torch.cuda.is_current_stream_capturing()):
        return torch.stack([like.new_full((), value, dtype=torch.float32) for value in values])
    return uploaded(tuple(values), like.device, torch.cuda.current_stream(like.device) if like.is_cuda else None)


@functools.lru_cache(maxsize=KEPT_UPLOADS)
def uploaded(values: tuple[float, ...], device: torch.device, stream: torch.cuda.Stream | None) -> Tensor:
    """A copy takes as long as a small kernel, so it is kept. Only its own `stream` is sure to find it finished."""
    return torch.tensor(values, dtype=torch.float32, device="cpu").to(device, non_blocking=True)


def run_operator(name: str, *arguments: object) -> Any:
    if not is_traced():
        try:
            return NATIVE[name](*arguments)
        except _native.NeedsDispatcher:
            pass
    return getattr(torch.ops.warploom, name)(*arguments)


def define(name: str, schema: str, real: Callable[..., Any], fake: Callable[..., Any]) -> None:
    """`real` and `fake` take every argument of the schema, in order."""
    LIBRARY.define(name + schema, tags=[torch.Tag.pt2_compliant_tag])
    parameters = getattr(torch.ops.warploom, name).default._schema.arguments

    def complete(arguments: tuple[Any, ...]) -> list[Any]:
        # The dispatcher leaves out the last arguments if they equal their defaults.
        return [*arguments, *(parameter.default_value for parameter in parameters[len(arguments) :])]

    def checked_fake(*arguments: Any) -> Any:
        tensors = {
            own.name: given for own, given in zip(parameters, arguments, strict=False) if isinstance(given, Tensor)
        }
        for own, tensor in tensors.items():
            _native.refuse_gradient(own, tensor)
        # One meta tensor leads here, and real ones beside it would get a result that nothing wrote.
        if len({tensor.device for tensor in tensors.values()}) > 1:
            places = ", ".join(f"`{own}` is on {tensor.device}" for own, tensor in tensors.items())
            raise ValueError(f"{places}; move them to one device")
        return fake(*complete(arguments))

    LIBRARY.impl(name, lambda *arguments: real(*complete(arguments)), "CompositeExplicitAutograd")
    torch.library.register_fake(f"warploom::{name}", checked_fake, lib=LIBRARY)


@functools.cache
def launch_operator(kinds: tuple[str, ...]) -> Any:
    """The operator that launches any kernel whose parameters are of these kinds."""
    name = "launch_" + "".join(kind[0] for kind in kinds)
    parameters = [f"{SCHEMA_TYPES[kind].format(index)} argument{index}" for index, kind in enumerate(kinds)]
    schema = f"({', '.join(['str kernel', *parameters])}) -> ()"
    define(name, schema, lambda key, *arguments: kernels[key].launch(arguments, {}), lambda *_: None)
    return getattr(torch.ops.warploom, name).default


def kernel_operator(kernel: _native.Kernel) -> Callable[..., None]:
    """Launches the kernel through the dispatcher."""
    key, names = f"{kernel.name} {next(serial_numbers)}", [name for name, _ in kernel.parameters]
    kernels[key], operator = kernel, launch_operator(tuple(kind for _, kind in kernel.parameters))

    def launch(*positional: object, **named: object) -> None:
        rest = [named.pop(name, None) for name in names[len(positional) :]]
        if named:
            raise TypeError(f"unknown or repeated arguments {list(named)}; the parameters are {names}")
        operator(key, *positional, *rest)

    return launch
