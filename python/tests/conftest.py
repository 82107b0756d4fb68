"""Tests run on the installed wheel: on the simulator, and on a GPU too where there is one."""

import os

import pytest
import torch
from support import needs_gpu


@pytest.fixture(scope="session", autouse=True)
def environment(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WARPLOOM_DEVICE", os.environ.get("WARPLOOM_DEVICE", "sim:sm90"))
        patch.setenv("WARPLOOM_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("WARPLOOM_TUNING", str(tmp_path_factory.mktemp("tuning")))
        yield


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=needs_gpu)])
def device(request):
    return request.param
