"""Random nests of loops and branches, compiled, against the interpreter and NumPy.

For more seeds, run ``python -m differential 0:20000 --loops`` in the folder ``tests``.
"""

import collections
import re

import pytest

from differential.judge import Fault
from differential.loops import accesses, arithmetic, control, programs, runs
from differential.loops.judge import judge, repro
from differential.loops.programs import LoopProgram
from dualcast._control import derived
from dualcast._ir.graph import Graph


@pytest.mark.parametrize("start", range(0, 48, 12))
def test_loop_programs(start):
    outcomes = collections.Counter(judge(LoopProgram(seed)) for seed in range(start, start + 12))
    assert outcomes["unsure"] <= 1, outcomes


def suitable(suits, count):
    return [p for _, p in zip(range(count), filter(suits, map(LoopProgram, range(2000))))]


@pytest.mark.parametrize("risk", ["index", "singular"])
def test_errors_are_raised_on_both_sides(risk):
    assert any(judge(p) == "raises rightly" for p in suitable(lambda p: p.risk == risk, 20))


def test_the_seeds_use_every_statement_and_transform(monkeypatch):
    used, tables = set(), (accesses, arithmetic, control)
    kinds = {kind for table in tables for kind in table.STATEMENTS}

    def noting(kind):
        return lambda scope: (kind(scope), used.add(kind))

    for table in tables:
        monkeypatch.setattr(
            table, "STATEMENTS", {noting(k): w for k, w in table.STATEMENTS.items()}
        )
    assert {LoopProgram(seed).transform for seed in range(300)} == set(programs.TRANSFORMS)
    assert used == kinds


def test_a_repro_runs_by_itself(capsys):
    exec(repro(LoopProgram(1)), {})
    assert re.search(r"(?s)interpreted: .*\d\.\d.*compiled: .*\d\.\d", capsys.readouterr().out)


def test_the_oracle_compiles_nothing(monkeypatch):
    monkeypatch.setattr(derived, "compile_graph", None)
    for program in map(LoopProgram, range(12)):
        runs.interpreted(program, program.text)


def with_params(graph, primitive, change):
    """A graph whose outermost nodes of one primitive have other parameters."""
    nodes = [
        node._replace(params=node.params | change(node.params))
        if node.primitive.name == primitive
        else node
        for node in graph.nodes
    ]
    return Graph(graph.inputs, nodes, graph.outputs)


def turning_scans(compile_graph):
    turned = lambda params: {"reverse": not params["reverse"]}
    return lambda graph, backend: compile_graph(with_params(graph, "scan", turned), backend)


def writing_to_inputs(compile_graph):
    def run(program, args):
        results = program(args)
        for x in args:
            if x.ndim and x.flags.writeable:
                x[..., -1:] = 0
        return results

    return lambda graph, backend: lambda args: run(compile_graph(graph, backend), args)


@pytest.mark.parametrize(
    ("plant", "complaint"),
    [(turning_scans, "against the interpreter"), (writing_to_inputs, "an argument has changed")],
)
def test_a_fault_in_the_compiler_is_caught(plant, complaint, monkeypatch):
    monkeypatch.setattr(derived, "compile_graph", plant(derived.compile_graph))
    with pytest.raises(Fault, match=complaint):
        for program in suitable(lambda p: p.transform == "dc.jit(f0)" and "scan" in p.text, 6):
            judge(program)


def test_a_slope_that_the_interpreter_gets_wrong_too_is_caught():
    with pytest.raises(Fault, match="against finite differences"):
        for program in suitable(lambda p: p.order == 1 and "np.sin(c" in p.text, 6):
            program.text = re.sub(r"np.sin\((c\d+)", r"np.sin(dc.stop_gradient(\1)", program.text)
            judge(program)
