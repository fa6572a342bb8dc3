"""Generate parameters.md and conf/base/parameters*.yml: python docs/write_parameters.py"""

import json
import textwrap
from pathlib import Path

import yaml
from pydantic_core import to_jsonable_python

from omicweave.parameters.base import get_nested_model_class
from omicweave.parameters.project import ProjectParameters

PAGE = Path(__file__).with_name("parameters.md")
INTRODUCTION = """# Parameters

Every parameter, with its default. The same defaults are in `conf/base/parameters*.yml`;
[configuration](configuration.md#parameters) describes how to override them. The dotted key `a.b` is
written `a: {b: ...}` in YAML.
"""
HEADER = "\n| Key | Default | Meaning |\n|---|---|---|\n"
BASE_DIRECTORY = PAGE.parents[1] / "conf" / "base"
SECTIONS_BY_FILE = {
    "parameters": ("seed", "compute", "simulation"),
    "parameters_ingestion": ("study", "ingestion"),
    "parameters_prior_graph": ("prior",),
    "parameters_finetuning": ("finetuning", "weave"),
    "parameters_baselines": ("baselines", "networks"),
    "parameters_interpretation": ("interpretation", "replication", "followup"),
}
"""Any other section is written to parameters_<section>.yml."""
FILE_HEADER = "# Default parameters. A cohort's parameters.yml and --params override them.\n"
LINE_LENGTH = 100


def iter_rows(model, defaults, prefix, section_keys):
    """Yield Markdown table rows. A repeated section class refers to its first occurrence."""
    for name, field in model.model_fields.items():
        field_default = (
            "required" if field.is_required() else field.get_default(call_default_factory=True)
        )
        default = (defaults or {}).get(name, to_jsonable_python(field_default))
        description = " ".join((field.description or "").split()).replace("|", r"\|")
        section = get_nested_model_class(field.annotation)
        default_text = json.dumps(to_jsonable_python(default)).replace('"', "")
        if section is None:
            yield f"| `{prefix}{name}` | `{default_text}` | {description} |\n"
        elif section in section_keys:
            reference = f"The keys of `{section_keys[section]}`."
            yield f"| `{prefix}{name}` | `{default_text}` | {description} {reference} |\n"
        else:
            section_keys[section] = prefix + name
            if description:
                yield f"| `{prefix}{name}` | | {description} |\n"
            yield from iter_rows(section, default, f"{prefix}{name}.", section_keys)


def render_page():
    tables = {}
    for row in iter_rows(ProjectParameters, ProjectParameters().model_dump(), "", {}):
        tables.setdefault(row.split("`")[1].split(".")[0], []).append(row)
    return INTRODUCTION + "".join(
        f"\n## {key}\n{HEADER}{''.join(rows)}" for key, rows in tables.items()
    )


def render_field(name, field, value, indent=""):
    """Render one YAML key below its description, and the keys of a nested section below it."""
    section = get_nested_model_class(field.annotation)
    description = field.description or section.__doc__.split("\n\n")[0]
    if section and not value:
        description += f" Keys: {', '.join(section.model_fields)}."
    prefix = f"{indent}# "
    text = " ".join(description.split())
    comment = textwrap.fill(text, LINE_LENGTH, initial_indent=prefix, subsequent_indent=prefix)
    if section and value:
        fields = section.model_fields.items()
        children = [render_field(key, item, value[key], f"{indent}  ") for key, item in fields]
        return f"{comment}\n{indent}{name}:\n{''.join(children)}"
    flow_list = yaml.safe_dump([value], default_flow_style=True, width=float("inf"))
    return f"{comment}\n{indent}{name}: {flow_list.strip()[1:-1]}\n"


def render_files():
    """Return the text of each generated file by path."""
    file_names = {key: name for name, keys in SECTIONS_BY_FILE.items() for key in keys}
    defaults, files = ProjectParameters().model_dump(mode="json"), {PAGE: render_page()}
    for key, field in ProjectParameters.model_fields.items():
        path = BASE_DIRECTORY / f"{file_names.get(key, f'parameters_{key}')}.yml"
        files[path] = f"{files.get(path, FILE_HEADER)}\n{render_field(key, field, defaults[key])}"
    return files


if __name__ == "__main__":
    for path, text in render_files().items():
        path.write_text(text, "utf-8")
