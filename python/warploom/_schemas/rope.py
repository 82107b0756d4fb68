"""The sixteen forms of RoPE. Those that work in place declare what they write, and return nothing."""

from torch import Tensor

from .. import _native
from .._torch import define

NORM = ", Tensor scale, float epsilon=1e-06"
NORMS = ", Tensor q_scale, Tensor? k_scale=None, float epsilon=1e-06"
#: The tensors that each form turns, and what it takes after the table.
FORMS = {
    "apply_rope": (["xq", "xk"], ""),
    "apply_rope1": (["x"], ""),
    "apply_rope_split_half": (["xq", "xk"], ""),
    "apply_rope_split_half1": (["x"], ""),
    "rms_rope": (["q", "k"], NORMS),
    "rms_rope1": (["x"], NORM),
    "rms_rope_split_half": (["q", "k"], f"{NORMS}, int rot_dim=0"),
    "rms_rope_split_half1": (["x"], NORM),
}


def fake_one(x: Tensor, *_: object) -> Tensor:
    return x.new_empty(x.shape)


def fake_two(q: Tensor, k: Tensor, *_: object) -> tuple[Tensor, Tensor]:
    return fake_one(q), fake_one(k)


def define_form(name: str, turned: list[str], rest: str) -> None:
    read = ", ".join(f"Tensor {tensor}" for tensor in turned)
    written = ", ".join(f"Tensor(a{at}!) {tensor}" for at, tensor in enumerate(turned))
    results, fake = ("Tensor", fake_one) if len(turned) == 1 else ("(Tensor, Tensor)", fake_two)
    define(name, f"({read}, Tensor freqs_cis{rest}) -> {results}", getattr(_native, name), fake)
    define(f"{name}_", f"({written}, Tensor freqs_cis{rest}) -> ()", getattr(_native, f"{name}_"), lambda *_: None)


for form, parameters in FORMS.items():
    define_form(form, *parameters)
