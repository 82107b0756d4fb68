"""How a node describes itself to ComfyUI."""

from __future__ import annotations

from typing import Any, ClassVar

#: A type or a list of choices, and the options of its widget.
Setting = tuple[Any, dict[str, Any]]

MOST_TOKENS_ALONG_AN_AXIS = 1 << 16


def choice(names: list[str], tooltip: str) -> Setting:
    return names, {"default": names[0], "tooltip": tooltip}


def number(default: float, least: float, most: float, tooltip: str) -> Setting:
    return "FLOAT", {"default": default, "min": least, "max": most, "step": 0.01, "tooltip": tooltip}


def whole(tooltip: str) -> Setting:
    return "INT", {"default": 0, "min": 0, "max": MOST_TOKENS_ALONG_AN_AXIS, "tooltip": tooltip}


class Node:
    """Takes a model, and gives a patched clone of it."""

    RETURN_TYPES = ("MODEL",)
    FUNCTION = "patch"
    CATEGORY = "Warploom"
    TITLE: ClassVar[str]
    SETTINGS: ClassVar[dict[str, Setting]]
    OPTIONAL: ClassVar[dict[str, Setting]] = {}

    @classmethod
    def INPUT_TYPES(cls) -> dict[str, dict[str, Any]]:
        return {"required": {"model": ("MODEL",), **cls.SETTINGS}, "optional": cls.OPTIONAL}

    def check(self, **values: Any) -> None:
        """ComfyUI checks what a widget gives, but not what comes from another node."""
        for name, value in values.items():
            kind, options = (self.SETTINGS | self.OPTIONAL)[name]
            if isinstance(kind, list) and value not in kind:
                raise ValueError(f"`{name}` is {value!r}, but must be one of {', '.join(kind)}")
            if "min" in options and not options["min"] <= value <= options["max"]:
                raise ValueError(f"`{name}` is {value}, but must be from {options['min']} to {options['max']}")
