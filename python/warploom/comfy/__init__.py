"""Warploom inside ComfyUI and comfy-kitchen."""

from ._kitchen import register

__all__ = ["register"]
