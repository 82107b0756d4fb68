"""Adds Warploom's nodes to a ComfyUI folder."""

import argparse
from pathlib import Path

PACKAGE = Path("custom_nodes", "warploom_nodes")
SOURCE = """from warploom.comfy import nodes

NODE_CLASS_MAPPINGS, NODE_DISPLAY_NAME_MAPPINGS = nodes.load()
"""


def install(comfyui: Path) -> Path:
    """Writes a package that only imports the nodes, so that they follow the installed wheel."""
    if not (comfyui / PACKAGE.parent).is_dir():
        raise FileNotFoundError(
            f"{comfyui} has no folder {PACKAGE.parent}; give the folder that holds ComfyUI's main.py"
        )
    file = comfyui / PACKAGE / "__init__.py"
    if not file.exists():
        file.parent.mkdir(exist_ok=True)
        file.write_text(SOURCE, encoding="utf-8")
    elif file.read_text(encoding="utf-8", errors="replace") != SOURCE:
        raise FileExistsError(f"{file} holds something else; move it away first")
    return file


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m warploom.comfy", description=__doc__)
    parser.add_argument("comfyui", type=Path, help="the folder that holds custom_nodes")
    try:
        print(f"{install(parser.parse_args().comfyui)} loads the nodes; restart ComfyUI")
    except OSError as error:
        parser.exit(1, f"error: {error}\n")


if __name__ == "__main__":
    main()
