"""Kernels of your own, from a source file or a bundle."""

from collections.abc import Iterator
from os import PathLike

from warploom_cli import EXECUTABLE

from . import _native
from ._dispatch import is_traced, kernel_operator


class Kernel:
    """Call it with an argument for each parameter of the source, in order or by name. Outputs are arguments too."""

    def __init__(self, native: _native.Kernel) -> None:
        self._native, self._through_dispatcher = native, kernel_operator(native)
        self.__name__, self.__doc__ = native.name, native.doc

    def __call__(self, /, *positional: object, **named: object) -> None:
        """Takes PyTorch's or any DLPack tensors, and numbers. `None` leaves out an optional argument."""
        if not is_traced():
            try:
                return self._native.launch(positional, named)
            except _native.NeedsDispatcher:
                pass
        return self._through_dispatcher(*positional, **named)

    def __repr__(self) -> str:
        return f"<warploom kernel {self.__name__}({', '.join(name for name, _ in self._native.parameters)})>"


class Module:
    """The kernels of a file, as `module.name` or `module["name"]`. Iterating gives their names."""

    def __init__(self, kernels: list[_native.Kernel]) -> None:
        vars(self).update({kernel.name: Kernel(kernel) for kernel in kernels})

    def __getitem__(self, name: str) -> Kernel:
        kernel: Kernel = vars(self)[name]
        return kernel

    def __getattr__(self, name: str) -> Kernel:
        raise AttributeError(f"there is no kernel `{name}`; the kernels are {', '.join(self)}")

    def __iter__(self) -> Iterator[str]:
        return iter(vars(self))

    def __repr__(self) -> str:
        return f"<warploom module of {', '.join(self)}>"


def compile(path: str | PathLike[str]) -> Module:
    """Reads and checks a `.tile` file, with its imports and schedules. Later edits to them have no effect.

    Code is generated when a call first needs it, in another process, and is kept in a cache on disk.

    Raises:
        CompileError: The source has a mistake. A call raises it too, if generating code fails.
    """
    return Module(_native.compile(path, EXECUTABLE))


def load(bundle: str | PathLike[str]) -> Module:
    """Reads the folder that `warploom build` wrote, or a packed bundle. Its kernels need no compiler."""
    return Module(_native.load(bundle))
