"""What each module's `__all__` lists, with signatures. It reads source, and imports none."""

import ast


def _find(path, name):
    """The file and the statement that define a name of a module, or None for a foreign one."""
    for node in ast.parse(path.read_text()).body if path.exists() else []:
        if name in _names_of(node):
            return path, node
        for alias in node.names if isinstance(node, ast.ImportFrom) and node.level else []:
            if (alias.asname or alias.name) == name:
                source = path.parents[node.level - 1].joinpath(*(node.module or "").split("."))
                return _find(source.with_suffix(".py"), alias.name) or (path, node)
    return None


def _find_base(path, dotted):
    """As `_find`, for a class that may be nested in others."""
    first, *rest = dotted.split(".")
    found = _find(path, first)
    for name in rest:
        body = found[1].body if found and isinstance(found[1], ast.ClassDef) else []
        found = next(((found[0], node) for node in body if name in _names_of(node)), None)
    return found


def _names_of(node):
    if isinstance(node, ast.FunctionDef | ast.ClassDef):
        return [node.name]
    if isinstance(node, ast.AnnAssign):
        return [ast.unparse(node.target)]
    return [ast.unparse(each) for each in node.targets] if isinstance(node, ast.Assign) else []


def _function(name, node):
    """A line for each parameter, so that a new one with a default only adds a line."""
    given = node.args
    ordered = given.posonlyargs + given.args
    defaults = [None] * (len(ordered) - len(given.defaults)) + given.defaults + given.kw_defaults
    required = []
    for index, (each, default) in enumerate(zip(ordered + given.kwonlyargs, defaults, strict=True)):
        shown = each.arg + (f" = {ast.unparse(default)}" if default else "")
        if index < len(ordered):
            yield f"{name} takes at position {index}: {shown}"
        if index >= len(given.posonlyargs) and each.arg not in ("self", "cls", "ctx"):
            yield f"{name} takes by keyword: {shown}"
        if not default:
            required.append(each.arg)
    yield f"{name} requires: ({', '.join(required)})"
    yield from [f"{name} takes more positions"] if given.vararg else []
    yield from [f"{name} takes more keywords"] if given.kwarg else []


def _members(name, path, node, seen):
    for member in node.body:
        for each in set(_names_of(member)) - seen:
            seen.add(each)
            if not each.startswith("_") or each in ("__init__", "__call__"):
                yield from _definition(f"{name}.{each}", path, member)
    for base in map(ast.unparse, node.bases):
        if not base.startswith("_"):
            yield f"{name} derives from {base}"
        found = _find_base(path, base)
        if found and isinstance(found[1], ast.ClassDef):
            yield from _members(name, *found, seen)


def _definition(name, path, node):
    yield name
    if isinstance(node, ast.FunctionDef):
        yield from _function(name, node)
    elif isinstance(node, ast.ClassDef):
        yield from _members(name, path, node, set())


def python_names(root):
    for path in sorted(root.glob("python/normforge/**/*.py")):
        listed = _find(path, "__all__")
        parts = path.relative_to(root / "python").with_suffix("").parts
        module = ".".join(parts).removesuffix(".__init__")
        for name in ast.literal_eval(listed[1].value) if listed else []:
            if found := _find(path, name):
                yield from _definition(f"{module}.{name}", *found)
