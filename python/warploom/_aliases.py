"""Our operators under the module names of the packages whose signatures they follow."""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import find_spec, module_from_spec
from types import ModuleType

from . import temporal_attention


def install_aliases() -> list[str]:
    """Makes `sageattention`, `sageattn3`, `sol_kernel` and `comfy_kitchen.temporal_attention` importable.

    Gives the names that it added. A module that is installed is left alone. Where Comfy Kitchen is not, `comfy_kitchen`
    is added too, and holds only the operators that Warploom has.
    """
    ours = import_module("warploom")

    def exports(module: ModuleType, *parts: str) -> dict[str, object]:
        return {name: getattr(module, name) for name in module.__all__ if any(part in name for part in parts)}

    sage, sage3 = {"sageattn": ours.sageattn, **exports(ours, "sageattn_")}, exports(ours, "sageattn3")
    aliases = {
        "sageattention": sage,
        "sageattention.core": sage,
        "sageattn3": sage3,
        "sageattn3.api": sage3,
        "sol_kernel": {"sol_attn": ours.sol_attn_rows},
        "comfy_kitchen": exports(ours, "int8_attention", "sol_attn", "draft_attention"),
        "comfy_kitchen.temporal_attention": exports(temporal_attention, ""),
    }
    added: list[str] = []
    for name, contents in aliases.items():
        parent, _, child = name.rpartition(".")
        # Of the packages that may be installed, only Comfy Kitchen has releases that lack a module of ours.
        if parent in ("", "comfy_kitchen", *added) and name not in sys.modules and not find_spec(name):
            sys.modules[name] = module = module_from_spec(ModuleSpec(name, None, is_package=True))
            vars(module).update(contents)
            if parent:
                setattr(sys.modules[parent], child, module)
            added.append(name)
    return added
