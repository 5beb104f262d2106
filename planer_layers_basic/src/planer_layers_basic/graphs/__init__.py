"""Work on whole graphs: building them from other models, trying sizes, and rounding weights."""

from planer_layers_basic.graphs._arguments import from_source_arguments as from_source_arguments
from planer_layers_basic.graphs._builder import Builder as Builder
from planer_layers_basic.graphs._capture import capture as capture
from planer_layers_basic.graphs._capture import replay as replay
from planer_layers_basic.graphs._compacting import with_blocks_kept as with_blocks_kept
from planer_layers_basic.graphs._lowering import Lowered as Lowered
from planer_layers_basic.graphs._lowering import find_converters as find_converters
from planer_layers_basic.graphs._lowering import lower as lower
from planer_layers_basic.graphs._measuring import measured_shapes as measured_shapes
from planer_layers_basic.graphs._narrowing import is_weight as is_weight
from planer_layers_basic.graphs._narrowing import narrowed as narrowed
from planer_layers_basic.graphs._pieces import in_pieces as in_pieces
from planer_layers_basic.graphs._rounding import check_rounding as check_rounding
from planer_layers_basic.graphs._rounding import result_error as result_error
from planer_layers_basic.graphs._shapes import checked_shapes as checked_shapes
from planer_layers_basic.graphs._shapes import is_assumed as is_assumed
from planer_layers_basic.graphs._shapes import shapes_of as shapes_of
from planer_layers_basic.graphs._shapes import with_shapes as with_shapes
from planer_layers_basic.graphs._signature import needs_meta as needs_meta
from planer_layers_basic.graphs._signature import signature as signature
from planer_layers_basic.graphs._strides import add_stride_advice as add_stride_advice
from planer_layers_basic.graphs._strides import padded_sides as padded_sides
