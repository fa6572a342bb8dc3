"""Generate api.md from the numpydoc docstrings: python docs/write_api_reference.py"""

import inspect
import re
import textwrap
from annotationlib import Format
from pathlib import Path

import omicweave

PAGE = Path(__file__).with_name("api.md")
INTRODUCTION = """# API reference

The names in `omicweave.__all__`, generated from their docstrings by `make docs`.
[python.md](python.md) is the user guide.
"""
FIELD_SECTIONS = {"Parameters", "Attributes", "Returns", "Yields", "Raises", "See Also"}


def render_fields(text):
    """Convert unindented `name : type` lines, each with an indented description, to a list."""
    items = []
    for header, body in re.findall(r"^(\S.*)\n?((?:[ ].*\n?|\n)*)", text, re.MULTILINE):
        name, _, type_name = header.partition(" : ")
        label = f"- `{name}` (`{type_name}`)" if type_name else f"- `{name}`"
        items.append(": ".join(filter(None, [label, " ".join(body.split())])))
    return "\n".join(items)


def render_docstring(docstring):
    """Convert a numpydoc docstring to Markdown."""
    summary, *sections = re.split(r"^(\w[\w ]*)\n-{3,}\n", docstring, flags=re.MULTILINE)
    blocks = [summary.strip()]
    for title, body in zip(sections[::2], sections[1::2], strict=True):
        text = body.strip()
        if title in FIELD_SECTIONS:
            text = render_fields(text)
        elif title == "Examples":
            text = f"```pycon\n{text}\n```"
        blocks += [f"**{title}**", text]
    return "\n\n".join(blocks)


def render_signature(name, function):
    """Format a call with default values. The docstring gives the types."""
    signature = inspect.signature(function, annotation_format=Format.STRING)
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in signature.parameters.values()
        if parameter.name != "self"
    ]
    call = f"{name}{inspect.Signature(parameters)}"
    return f"```\n{textwrap.fill(call, 100, subsequent_indent='    ')}\n```"


def get_package_classes(public_class):
    return [base for base in public_class.__mro__ if base.__module__.startswith("omicweave.")]


def get_own_methods(owner):
    """Return the public methods that `owner` introduces, by name. Overrides are omitted."""
    inherited_names = {name for base in get_package_classes(owner)[1:] for name in vars(base)}
    return {
        name: getattr(owner, name)
        for name in vars(owner)
        if not name.startswith("_")
        and name not in inherited_names
        and (inspect.isfunction(getattr(owner, name)) or inspect.ismethod(getattr(owner, name)))
    }


def get_documented_bases(public_class):
    return [base for base in get_package_classes(public_class)[1:] if get_own_methods(base)]


def format_link(name):
    return f"[`{name}`](#{name.lower()})"


def iter_entry_blocks(name, value):
    """Yield the Markdown blocks of a function, or of a class and the methods that it introduces."""
    yield f"## {name}"
    is_class = inspect.isclass(value)
    if name in omicweave.__all__ and (not is_class or inspect.isfunction(value.__init__)):
        yield render_signature(name, value)
    yield render_docstring(inspect.getdoc(value))
    if not is_class:
        return
    if bases := get_documented_bases(value):
        yield f"Inherits the methods of {', '.join(format_link(base.__name__) for base in bases)}."
    for method_name, method in get_own_methods(value).items():
        yield f"### {name}.{method_name}"
        yield render_signature(method_name, method)
        yield render_docstring(inspect.getdoc(method))


def render_page():
    entries = {name: getattr(omicweave, name) for name in omicweave.__all__}
    index = ", ".join(map(format_link, entries))
    for public_class in filter(inspect.isclass, list(entries.values())):
        entries |= {base.__name__: base for base in get_documented_bases(public_class)}
    blocks = [block for entry in entries.items() for block in iter_entry_blocks(*entry)]
    return "\n\n".join([INTRODUCTION.strip(), index, *blocks]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(render_page(), "utf-8")
