"""The schema and the fake of each of `torch.ops.warploom`. Importing a module defines its operators."""

from . import dense as dense
from . import draft as draft
from . import flux as flux
from . import low_bit as low_bit
from . import modulate_rows as modulate_rows
from . import products as products
from . import quantizers as quantizers
from . import rope as rope
from . import routed as routed
