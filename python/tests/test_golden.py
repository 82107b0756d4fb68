"""The vectors in the `quantized` folder of `WARPLOOM_VECTORS`. Without that variable there are none to test."""

import json
import os
from pathlib import Path

import pytest
import torch
from exactness import assert_near, assert_same
from safetensors import safe_open

import warploom

FOLDER = os.environ.get("WARPLOOM_VECTORS")
FILES = sorted(Path(FOLDER, "quantized").glob("*.safetensors")) if FOLDER else []


def read(path, device):
    with safe_open(path, "pt") as file:
        case, tensors = json.loads(file.metadata()["case"]), {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
    for key, dtype in case["dtypes"].items():
        tensors[key] = tensors[key].view(getattr(torch, dtype))
    return case, {key: tensor.to(device) for key, tensor in tensors.items()}


def cut(base, view):
    return base.as_strided(view["shape"], view["strides"], view["offset"])


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_golden(device, path):
    case, tensors = read(path, device)
    views = case.get("views", {})
    inputs = {key.removeprefix("in."): tensor for key, tensor in tensors.items() if key.startswith("in.")}
    bases = {base: inputs.pop(base) for base in {view["base"] for view in views.values()}}
    originals = {name: base.clone() for name, base in bases.items()}
    inputs |= {name: cut(bases[view["base"]], view) for name, view in views.items()}
    options = {
        name: getattr(torch, value) if name.endswith("type") and value else value
        for name, value in case["args"].items()
    }

    results = getattr(warploom, case["op"])(**inputs, **options)

    results = results if isinstance(results, tuple) else (results,)
    for at, (got, check) in enumerate(zip(results, case["checks"], strict=True)):
        assert got.dtype == getattr(torch, check["dtype"])
        if check["mode"] == "exact":
            assert_same(got, tensors[f"want.{at}"].view(got.dtype))
        else:
            assert_near(got, tensors[f"want.{at}"], check["tol"])
    if case["op"].endswith("_"):
        assert all(any(got is given for given in inputs.values()) for got in results)
    for name, view in views.items():
        cut(originals[view["base"]], view).copy_(inputs[name])
    for name, base in bases.items():
        assert_same(base, originals[name])
