"""The public names with their parameters, and the command line with its flags, as plain data."""

import argparse
import importlib
import inspect

MODULES = [
    *("circuitc", "circuitc.nn", "circuitc.optim", "circuitc.backends.rings", "circuitc.removal"),
    *(f"circuitc.models.{name}" for name in ("microgpt", "mlp", "logistic", "convnet")),
    "circuitc.models",
    "circuitc.pytorch",
]


def parameters(function):
    try:
        found = inspect.signature(function).parameters.values()
    except ValueError:
        return []
    return [[p.name, p.kind.name, None if p.default is p.empty else _shown(p.default)] for p in found]


def _shown(default):
    return repr(default) if isinstance(default, int | float | str | tuple | None) else "an object"


def members(owner):
    """For each public attribute of a class, its parameters, or None where it is not a method."""
    names = [name for name in {*dir(owner), *getattr(owner, "__annotations__", ())} if name[0] != "_"]
    found = {name: getattr(owner, name, None) for name in sorted(names)}
    return {
        name: parameters(value) if inspect.isfunction(value) else None
        for name, value in found.items()
        if (getattr(value, "__module__", None) or "circuitc").startswith("circuitc")
    }


def exported(module):
    module = importlib.import_module(module)
    own = [
        name
        for name, value in vars(module).items()
        if name[0] != "_" and getattr(value, "__module__", None) == module.__name__
    ]
    return {name: getattr(module, name) for name in getattr(module, "__all__", own)}


def flags(parser, command="circuitc"):
    found = {command: []}
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for name, child in action.choices.items():
                found |= flags(child, f"{command} {name}")
        else:
            found[command] += action.option_strings
    return found


def command_line():
    from circuitc.cli.main import COMMANDS

    parser = argparse.ArgumentParser()
    commands = parser.add_subparsers()
    for name, (module, _) in COMMANDS.items():
        importlib.import_module(module).configure(commands.add_parser(name))
    return flags(parser)


def returned_classes():
    """The classes that users meet as results, found by making one of each."""
    from learners import query, small_learner

    import circuitc as cc

    circuit, learner = cc.trace(lambda x: x * x + x, x=()), small_learner(rows=12)
    sketch = cc.sketch(learner)
    results = {
        "evaluator": cc.compile(circuit),
        "statistics": circuit.stats(),
        "equivalence": cc.equivalent(circuit, circuit),
        "optimiser's report": cc.optimize(circuit, report=True)[1],
        "sketch": sketch,
        "prediction": sketch.predict(query, [0]),
        "stability": learner.stability(),
        "polynomial circuit": cc.polynomialize(cc.trace(cc.tanh, x=()), ranges={"x": (-1, 1)}),
    }
    return {name: type(result) for name, result in results.items()}


def surface():
    """Every public name, with its parameters where it can be called."""
    things = {f"{module}.{name}": value for module in MODULES for name, value in exported(module).items()}
    found = {
        name: parameters(value) if callable(value) else None
        for name, value in things.items()
        if not inspect.ismodule(value)
    }
    for owner, value in (things | returned_classes()).items():
        if inspect.isclass(value):
            found |= {f"{owner}.{name}": own for name, own in members(value).items()}
    return found
