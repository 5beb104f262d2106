"""`planer inspect`: a model's layers, shapes, parameters and FLOPs, and its recipe."""

import argparse
import json

from planer_core import named_leaves, read_net
from planer_layers_basic.graphs import with_shapes
from planer_tools._cli import options
from planer_tools._cli.recipe import recipe_text
from planer_tools._recipes.options import stored_recipe


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model(parser)
    options.add_shape(parser, "the input shape to count for")
    parser.add_argument("--json", action="store_true", help="print JSON, not a table")


def run(arguments: argparse.Namespace) -> None:
    net = read_net(arguments.model, arguments.weights)
    report = net.summary(*arguments.shape or ())
    if not arguments.json:
        print(report)
        if recipe := stored_recipe(net):
            print(f"\n{recipe_text(recipe)}")
        return
    graph = with_shapes(net.graph, arguments.shape)
    document = {
        "inputs": [{"name": value.name, "shape": value.shape} for value in graph.inputs],
        "outputs": [
            {"name": n, "shape": v.shape} for n, v in named_leaves(graph.outputs, "output")
        ],
        "parameters": report.parameters,
        "flops": report.flops,
        "layers": [row._asdict() for row in report.layers],
        "recipe": net.meta.get("recipe", {}),
    }
    print(json.dumps(document, indent=2))
