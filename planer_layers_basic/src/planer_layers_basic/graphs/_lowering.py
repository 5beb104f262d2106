"""Turns an importer's graph of source ops into a graph of layers, through the converters."""

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from planer_core import (
    ConversionError,
    Converter,
    Graph,
    InputError,
    Node,
    Op,
    PluginError,
    UnsupportedError,
    Value,
)
from planer_core.tools import (
    CONVERTERS,
    CONVERTING,
    closest,
    describe,
    pattern_ops,
    pattern_size,
    registry,
    unhandled_arguments,
)
from planer_layers_basic.graphs._builder import Builder
from planer_layers_basic.graphs._compacting import compact_weights

_GUIDE = 'To add one, see "Write a converter" in CONTRIBUTING.md, or run `planer new-plugin NAME`.'
_Rules = dict[Any, list[tuple[str, Converter, str | Op]]]  # by the op at which each is tried


class Applied(NamedTuple):
    """One line of a conversion's report."""

    rule: str
    ops: tuple[str, ...]
    where: str


@dataclass(frozen=True)
class Lowered:
    """A graph of layers, the value that stands for each source value, and what each rule did."""

    graph: Graph
    values: dict[Value, Value]
    report: tuple[Applied, ...]
    faults: tuple[str, ...] = ()
    """Rules that failed where another then succeeded. The logger `planer` is told of each."""


def find_converters(group: str = CONVERTERS) -> tuple[dict[str, Converter], list[PluginError]]:
    """A group's converters by full name (`namespace.name`), and why any plugin is missing."""
    found: dict[str, Converter] = {}
    failures = []
    registry().refresh()
    for name in dict.fromkeys(plugin.name for plugin in registry().group(group)):
        try:
            plugin = registry().only(group, name)
        except PluginError as error:
            failures.append(error)
            continue
        if plugin is not None:
            found |= {f"{name}.{own}": rule for own, rule in plugin.converters.items()}
    return found, failures


def lower(source: Graph, group: str = CONVERTERS, disable: Collection[str] = ()) -> Lowered:
    """Convert every node with the converters of an entry-point group, except those in `disable`.

    Larger patterns are tried first, then namespaces by name with `basic` last, then each plugin's
    own order. One UnsupportedError lists all that no converter took.
    """
    converters, failures = find_converters(group)
    disabled = {disable} if isinstance(disable, str) else set(disable)
    if unknown := sorted(disabled - converters.keys()):
        near = f", such as {n!r}" if (n := closest(unknown[0], converters)) else ""
        raise InputError(f"no rule is named {unknown[0]!r}: use a name from the report{near}")
    run = _Lowering(source.pruned(), {k: c for k, c in converters.items() if k not in disabled})
    for node in run.source.nodes:
        run.convert(node)
    return run.finish(failures)


class _OutOfMemoryError(ConversionError, MemoryError):
    """No other rule would do better, and the op is not to blame."""


class _Conversion(NamedTuple):
    rule: str
    covered: tuple[Node, ...]
    layers: list[Node]


class _Lowering:
    """Converts the nodes in order. A pattern, met at its last node, supersedes the earlier ones."""

    def __init__(self, source: Graph, converters: dict[str, Converter]) -> None:
        self.source = source
        self.builder = Builder()
        self.builder.source, self.builder._lower = source, self.lower_inner
        self.values, self.translate = self.builder._values, self.builder._translate
        self.applied: dict[Node, _Conversion] = {}
        self.faults: dict[str, str] = {}
        self.inner_report: list[Applied] = []
        self.computed = set(source.inputs)
        self.unconverted: dict[Node, list[str]] = {}
        self.rules: _Rules = {}
        rules = [(name, c, target) for name, c in converters.items() for target in c.targets]
        for rule in sorted(rules, key=lambda rule: -(pattern_size(rule[2]) or 1)):
            for op in rule[2].ops if isinstance(rule[2], Op) else (rule[2],):
                self.rules.setdefault(op, []).append(rule)

    def lower_inner(self, source: Graph) -> Graph:
        """A graph that a node holds. What it lacks is reported with what the outer graph lacks."""
        inner = _Lowering(source.pruned(), {})
        inner.rules, inner.faults = self.rules, self.faults
        inner.builder._budget = self.builder._budget
        for node in inner.source.nodes:
            inner.convert(node)
        graph, report, unconverted = inner.result()
        self.inner_report += report
        self.unconverted |= unconverted
        return graph

    def convert(self, node: Node) -> None:
        self.builder.node, self.builder._name = node, node.name
        reasons = []
        for name, rule, target in self.rules.get(node.op, ()):
            mark = len(self.builder._nodes)
            try:
                if covered := self.attempt(node, name, rule, target):
                    self.applied[node] = _Conversion(name, covered, self.builder._nodes[mark:])
                    return
            except UnsupportedError as error:
                reasons.append(f"{name}: {error}")
            except KeyboardInterrupt:
                raise
            except _OutOfMemoryError:  # in a graph that this node holds
                raise
            except MemoryError as error:
                raise _OutOfMemoryError(f"{node.op} {node.name!r}: {describe(error)}") from error
            except BaseException as error:  # a faulty rule must not stop the ones after it
                self.faults[name] = describe(error)
                reasons.append(f"{name} failed: {describe(error)}")
            del self.builder._nodes[mark:]
        self.unconverted[node] = reasons
        self.computed.update(node.outputs)  # a pattern will replace them, or the conversion fails

    def attempt(
        self, node: Node, rule_name: str, rule: Converter, target: str | Op
    ) -> tuple[Node, ...]:
        """The nodes that the rule converted; none if its pattern does not match."""
        takes_all = any(p.kind is p.VAR_KEYWORD for p in rule._parameters)
        names = [p.name for p in rule._parameters if p.kind is not p.VAR_KEYWORD]
        covered, offered = (node,), node.args
        if isinstance(target, Op):
            match = target.match(self.source, node)
            if match is None or self.strands_an_op(match.nodes):
                return ()
            covered, offered = match.nodes, match.captures  # type: ignore[assignment]
        misnamed = _misnamed(rule, offered)
        # Another overload of an op has other arguments too, but starts with the same one.
        first = next((name for name in names if name != "module"), None)
        may_decline = not (takes_all or isinstance(target, Op) or first in misnamed)
        if may_decline and (unhandled := unhandled_arguments(node, names)):
            shown = ", ".join(f"{name}={_show(node.args[name])}" for name in unhandled)
            if misnamed and not rule_name.startswith("basic."):  # advice for a plugin's author
                shown += f"; if it is meant for this form, {_renaming(misnamed, offered)}"
            raise UnsupportedError(f"does not handle {shown}")
        if misnamed:
            raise InputError(_renaming(misnamed, offered))
        arguments = {k: v for k, v in offered.items() if takes_all or k in names}
        mark = len(self.builder._nodes)
        outer = CONVERTING.set(self.builder)
        try:
            result = rule.function(self.builder, **self.translate(arguments))
        finally:
            CONVERTING.reset(outer)
        if result is None:
            forgot = len(self.builder._nodes) > mark
            raise UnsupportedError("added layers, but returned None" if forgot else "returned None")
        pairs = dict(self.paired(node, self.translate(result)))
        added = self.builder._nodes[mark:]
        fresh = {value for layer in added for value in layer.outputs}
        for value in *pairs.values(), *(value for layer in added for value in layer.inputs):
            if value.constant is None and value not in fresh and value not in self.computed:
                raise TypeError("it used a value that nothing computes")
        self.computed |= fresh
        self.values.update(pairs)
        for old in node.outputs:
            self.exchange_facts(old, self.values.get(old, old))
        return covered

    def strands_an_op(self, covered: tuple[Node, ...]) -> bool:
        """Whether this match takes the end of an earlier one, whose rest has no other converter."""
        for inner in covered[1:]:
            earlier = self.applied[inner].covered if inner in self.applied else ()
            rest = [node for node in earlier if node not in covered]
            absorbed = {n for r in rest if r in self.applied for n in self.applied[r].covered}
            if any(node in self.unconverted and node not in absorbed for node in rest):
                return True
        return False

    def paired(self, node: Node, result: Any) -> Iterator[tuple[Value, Value]]:
        results = list(result) if isinstance(result, (tuple, list)) else [result]
        for position, old in enumerate(node.outputs):
            new = results[position] if position < len(results) else None
            if isinstance(new, Value):
                yield old, new
            elif new is not None:
                raise TypeError(f"it returned {new!r}, not a value from the builder")
            elif self.source.consumers(old):
                raise UnsupportedError(f"does not give output {position}, which the model uses")

    @staticmethod
    def exchange_facts(old: Value, new: Value) -> None:
        """Later converters need the rank and type, and later patterns the folded constants."""
        if new.constant is not None:
            old.constant, old.shape = new.constant, new.shape
        if new.shape is None:
            new.shape = old.shape
        if new.dtype is None:
            new.dtype = old.dtype

    def result(self) -> tuple[Graph, list[Applied], dict[Node, list[str]]]:
        """The graph of layers, what the rules did, and the nodes that no rule took."""
        superseded: set[Node] = set()
        report = []
        for node in reversed(self.source.nodes):
            if node in self.applied and node not in superseded:
                rule, covered, _ = self.applied[node]
                superseded.update(covered[1:])
                report.append(Applied(rule, tuple(n.op for n in reversed(covered)), node.name))
        unconverted = {n: why for n, why in self.unconverted.items() if n not in superseded}
        # Pruning keeps checks, but those of a superseded conversion no longer hold anything up.
        unused = {n for old in superseded & self.applied.keys() for n in self.applied[old].layers}
        self.builder._nodes = [n for n in self.builder._nodes if n.outputs or n not in unused]
        graph = self.builder.graph(list(self.source.inputs), self.translate(self.source.outputs))
        return graph, [*reversed(report), *self.inner_report], unconverted

    def finish(self, failures: list[PluginError]) -> Lowered:
        graph, report, unconverted = self.result()
        if unconverted:
            raise UnsupportedError(_explain(unconverted, self.rules, failures))
        faults = tuple(f"the rule {rule} was skipped: {why}" for rule, why in self.faults.items())
        for fault in faults:
            import logging

            logging.getLogger("planer").warning(fault)
        compact_weights(graph)
        return Lowered(graph, self.values, tuple(report), faults)


def _misnamed(rule: Converter, offered: Collection[str]) -> dict[str, str | None]:
    """The parameters that would get no argument, each with the name that it probably means."""
    named = [p for p in rule._parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)]
    unfilled = [p.name for p in named if p.default is p.empty and p.name not in offered]
    if not unfilled:
        return {}
    spare = [name for name in offered if name not in {p.name for p in named}]
    if len(unfilled) < len(spare) and "module" in spare:  # which a converter need not take
        spare.remove("module")
    meant: dict[str, str | None] = {}
    for name in unfilled:
        likely = closest(name, spare, 0.8) or next(iter(spare), None)
        meant[name] = spare.pop(spare.index(likely)) if likely else None
    return meant


def _renaming(misnamed: dict[str, str | None], offered: Collection[str]) -> str:
    fixes = [
        f"rename its parameter `{name}` to `{meant}`" if meant else f"it gets no `{name}`"
        for name, meant in misnamed.items()
    ]
    return f"{', '.join(fixes)} (arguments come by name, and here they are: {', '.join(offered)})"


def _show(argument: Any) -> str:
    return "<tensor>" if isinstance(argument, Value) else repr(argument)


def _near_misses(op: str, rules: _Rules) -> Iterator[str]:
    """The plugins' rules that may have been meant for an op."""
    for last, listed in rules.items():
        for name, _, target in listed:
            if name.startswith("basic."):
                continue
            if op in pattern_ops(target):
                yield f"{name}: its pattern has this op, but does not match here"
            elif last != op and closest(_bare(op), [_bare(str(last))], 0.8):
                yield f"{name}: is for {last}, which is spelled otherwise"


def _bare(op: str) -> str:
    return op.rpartition("::")[2].lower()


def _explain(unconverted: dict[Node, list[str]], rules: _Rules, failures: list[PluginError]) -> str:
    counts = Counter(node.op for node in unconverted)
    lines = [f"the model has {len(counts)} unsupported op{'s' * (len(counts) > 1)}:"]
    for op, count in counts.items():
        nodes = [node for node in unconverted if node.op == op]
        places = list(dict.fromkeys(node.name or "the top level" for node in nodes))
        more = f" and {len(places) - 3} more" if len(places) > 3 else ""
        lines.append(f"  {op} ({count}x) in {', '.join(places[:3])}{more}")
        reasons = dict.fromkeys(reason for node in nodes for reason in unconverted[node])
        tried = {reason.split()[0].rstrip(":") for reason in reasons}
        near = dict.fromkeys(m for m in _near_misses(op, rules) if m.split(": ")[0] not in tried)
        lines += [f"    {reason}" for reason in (*list(reasons)[:5], *list(near)[:5])]
    lines += [f"A converter may be missing because {failure}" for failure in failures]
    return "\n".join([*lines, _GUIDE])
