"""Each module is a set of programs that were chosen together."""

import importlib
import pkgutil


def programs():
    modules = (importlib.import_module(each.name) for each in pkgutil.iter_modules(__path__, f"{__name__}."))
    return [program for module in modules for program in module.PROGRAMS]
