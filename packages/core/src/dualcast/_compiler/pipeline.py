"""The order of the passes that come before fusion."""

from __future__ import annotations

import functools
import operator
from collections.abc import Collection

from dualcast._backend.protocol import KernelBackend, runs_routines
from dualcast._base.types import DType
from dualcast._compiler.fusion.concat_writes import with_assemblies
from dualcast._compiler.fusion.layout import with_long_axes_last
from dualcast._compiler.fusion.multipass import with_passes_joined
from dualcast._compiler.fusion.stencils import with_stencils_split
from dualcast._compiler.loops.row_blocks import with_scans_in_blocks
from dualcast._compiler.matmul.as_elementwise import with_direct_products
from dualcast._compiler.matmul.merge_batches import with_batches_merged
from dualcast._compiler.matmul.sum_operands import with_plain_sums, with_sums_ahead
from dualcast._compiler.matmul.tile_matmul import with_products_in_tiles
from dualcast._compiler.nests.marking import marked
from dualcast._compiler.nests.outlining import with_nests
from dualcast._compiler.simplify.rewrite import simplify
from dualcast._engine.ops.reductions import matmul
from dualcast._ir.dead_code import without_dead_code
from dualcast._ir.graph import Graph


def simplified(graph: Graph, dtypes: Collection[DType], held: Collection[DType]) -> Graph:
    """The graph after the passes that serve every device.

    Args:
        dtypes: what the backend's kernels can hold.
        held: the dtypes that this device supports.
    """
    graph = without_dead_code(simplify(graph, dtypes, keep_unordered=True))
    sums_ahead = functools.partial(with_sums_ahead, dtypes=held)
    for rewrite in (sums_ahead, with_direct_products, with_batches_merged):
        if matmul in graph.primitives:
            graph = _tidied(rewrite(graph).pruned(), graph, dtypes)
    return with_plain_sums(graph)


def ready_to_fuse(graph: Graph, backend: KernelBackend) -> Graph:
    dtypes = backend.kernel_dtypes
    if not backend.compiles_nests:
        return _cut_up(simplified(graph, dtypes, dtypes), backend)

    def segment_ready(segment: Graph) -> Graph:
        return _cut_up(simplified(segment, dtypes, dtypes), backend)

    graph = simplified(marked(graph, dtypes), dtypes, dtypes)
    return _cut_up(with_nests(graph, dtypes, segment_ready), backend)


def _cut_up(graph: Graph, backend: KernelBackend) -> Graph:
    """A simplified graph with its layouts, blocks and tiles chosen."""
    dtypes = backend.kernel_dtypes
    if runs_routines(backend):
        graph = _tidied(with_long_axes_last(graph, dtypes), graph, dtypes)
        workers = backend.workers(backend.devices()[0])
        for cut in (with_scans_in_blocks, with_products_in_tiles, with_passes_joined):
            graph = cut(graph, dtypes, workers)
        graph = with_stencils_split(graph)
    return with_assemblies(graph, dtypes)


def _tidied(rewritten: Graph, before: Graph, dtypes: Collection[DType]) -> Graph:
    is_same = all(map(operator.is_, rewritten.nodes, before.nodes))
    return before if is_same else simplify(rewritten, dtypes, keep_unordered=True)
