"""A stand-in for CUDA's graphs, and for the driver's functions that are called through ctypes."""

import ctypes
import itertools

from cupy.cuda import runtime

from backend_cupy.machine import require


class _KernelNode:
    """A launch. As in CUDA, it copies its arguments, and does not keep its function loaded."""

    def __init__(self, machine, function, sizes, arguments):
        (self._blocks, *flat, self._threads), rest = sizes[:4], sizes[4:]
        require([*flat, *rest] == [1, 1, 1, 1, 0], f"a launch of the sizes {sizes}")
        self._machine, self.function = machine, function
        parameters = machine.functions[function].kernel.parameters
        places = (ctypes.c_void_p * len(parameters)).from_address(arguments)
        self._values = [ctypes.string_at(at, max(size, 8)) for at, size in zip(places, parameters)]

    def __call__(self):
        self._machine.functions[self.function].run(self._blocks, self._threads, self._values)


class Graphs:
    """A node's handle is its position in its graph, from 1."""

    def __init__(self, machine):
        self._machine, self._handles = machine, itertools.count(1)
        #: The nodes of each graph and executable that has not been destroyed.
        self.graphs, self.executables = {}, {}
        self._last = ctypes.c_void_p()

    def of_the_runtime(self):
        names = "streamBeginCapture streamEndCapture graphInstantiate graphLaunch graphDestroy"
        return {name: getattr(self, name) for name in [*names.split(), "graphExecDestroy"]}

    def streamBeginCapture(self, stream, mode=2):
        require(stream > 2 and stream not in self._machine.captures, "this cannot be captured")
        self._machine.captures[stream] = []

    def streamEndCapture(self, stream):
        if stream not in self._machine.captures:
            raise runtime.CUDARuntimeError(401)
        self.graphs[handle := next(self._handles)] = self._machine.captures.pop(stream)
        return handle

    def graphInstantiate(self, graph):
        self.executables[handle := next(self._handles)] = graph, [*self.graphs[graph]]
        return handle

    def graphLaunch(self, graphExec, stream):
        nodes = self.executables[graphExec][1]
        self._machine.queue(stream, "graph", lambda: [node() for node in nodes])

    def graphDestroy(self, graph):
        del self.graphs[graph]

    def graphExecDestroy(self, graphExec):
        del self.executables[graphExec]

    # The driver's own. Each gives a status.

    def cuLaunchKernel(self, function, *rest):
        *sizes, stream, arguments, extra = rest
        require(extra is None, "the arguments are given twice")
        node = _KernelNode(self._machine, function.value, sizes, ctypes.addressof(arguments))
        self._machine.queue(stream.value or 0, "kernel", node)
        return 0

    def cuStreamGetCaptureInfo_v2(self, stream, status, identity, graph, last, count):
        self._last.value = len(self._machine.captures[stream.value])
        last._obj.contents, count._obj.value = self._last, 1
        return 0

    def cuGraphExecKernelNodeSetParams_v2(self, executable, node, parameters):
        (graph, nodes), new = self.executables[executable.value], parameters._obj
        require(graph in self.graphs, "the node's graph has been destroyed")
        require(nodes[node.value - 1].function == new.function, "this is another kernel's node")
        sizes = [*new.grid_block_and_shared_bytes]
        nodes[node.value - 1] = _KernelNode(self._machine, new.function, sizes, new.arguments)
        return 0
