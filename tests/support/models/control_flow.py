"""Small layers that hold graphs."""

from planer import Add, Compare, If, Loop, Mul, Neg, Reduce, ReLU
from planer_core import Builder, Value


def graph_of(function, count):
    """The graph of `function(builder, *inputs)`."""
    builder, inputs = Builder(), [Value(f"x{k}") for k in range(count)]
    return builder.graph(inputs, function(builder, *inputs))


def relu_or_negative():
    then, otherwise = (graph_of(lambda b, x, f=f: (b.add(f(), x),), 1) for f in (ReLU, Neg))
    return If(then, otherwise)


def doubling():
    """From `[count, go, x, step]`: x becomes `2 * x + step` while its largest value is under 50."""

    def body(b, turn, go, x, step):
        y = b.add(Add(), b.add(Mul(), x, 2.0), step)
        return b.add(Compare("lt"), b.add(Reduce("max"), y), 50.0), y, x

    return Loop(graph_of(body, 4), [{"axis": 0}])
