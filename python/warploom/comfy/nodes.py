"""The nodes, as a package in ComfyUI's `custom_nodes` hands them over."""

from importlib.util import find_spec

from ._attention import WarploomAttention
from ._flux import WarploomFuseFlux
from ._host import log
from ._kitchen import register
from ._node import Node
from ._spike import WarploomSpike

NODES: tuple[type[Node], ...] = WarploomAttention, WarploomFuseFlux, WarploomSpike


def load() -> tuple[dict[str, type[Node]], dict[str, str]]:
    """The nodes and their titles by name. A ComfyUI that has comfy-kitchen also gets Warploom as its first backend."""
    if find_spec("comfy_kitchen"):
        try:
            register()
        except (AttributeError, ImportError, TypeError) as cause:
            log.warning(f"Warploom is no backend of this comfy-kitchen ({cause}); update that to 0.2.44 or later")
    return {node.__name__: node for node in NODES}, {node.__name__: node.TITLE for node in NODES}
