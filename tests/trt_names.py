"""Print the names in a TensorRT module, and in each of its classes, as JSON."""

import importlib
import json
import sys

module = importlib.import_module(sys.argv[1])
names = []
for name, value in vars(module).items():
    if isinstance(value, type) and not name.startswith("_") and value.__module__.startswith("tensorrt"):
        members = getattr(value, "__members__", None) or (dir(value) if "__members__" not in dir(value) else [])
        names += [name, *(f"{name}.{member}" for member in members if not member.startswith("_"))]
print(json.dumps(names))
