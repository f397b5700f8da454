"""Write docs/api.md from the signatures and docstrings."""

import dataclasses
import inspect
import re
import textwrap
from pathlib import Path

import mcnn_bridge
import mcnn_bridge.bridge

PAGE = Path(__file__).with_name("api.md")
MODULES = [
    mcnn_bridge,
    *(getattr(mcnn_bridge, name) for name in ("nn", "solvers", "wirtinger", "wireless", "ica", "bridge")),
]


def signature(member):
    """Without annotations, and with only the names of classes."""
    if isinstance(member, type) and (dataclasses.is_dataclass(member) or issubclass(member, str | int | Warning)):
        return ""
    full = inspect.signature(member.__init__ if isinstance(member, type) else member)
    bare = [p.replace(annotation=p.empty) for p in full.parameters.values() if p.name != "self"]
    text = str(inspect.Signature(bare))
    return "(…)" if len(text) > 400 or text == "(*args, **kwargs)" else re.sub(r"<class '[\w.]*\.(\w+)'>", r"\1", text)


def prose(member):
    """NumPy's sections as Markdown lists."""
    text = re.sub(r"^(\w+)\n-{3,}\n", r"**\1**\n\n", inspect.getdoc(member), flags=re.M)
    return re.sub(r"^(\w[\w, ]*)\n    ", r"- `\1`: ", text, flags=re.M)


def fields(member):
    """The public fields of a result, each with the `#:` comment above it."""
    if not (dataclasses.is_dataclass(member) or (isinstance(member, type) and issubclass(member, str | int))):
        return []
    source = textwrap.dedent(inspect.getsource(member))
    found = re.findall(r"^(?:    #: (.*)\n)?    ([a-zA-Z]\w*)(?::| =) ", source, flags=re.M)
    return ["\n".join(f"- `{name}`{': ' * bool(note)}{note}" for note, name in found)]


def page():
    parts, seen = ["# API reference", "`make api` builds this page from the docstrings."], set()
    for module in MODULES:
        parts.append(f"## `{module.__name__}`")
        for name in module.__all__:
            member = getattr(module, name)
            if callable(member) and member not in seen and member.__module__.startswith("mcnn_bridge"):
                seen.add(member)
                heading = [f"### `{member.__name__}`"]
                call = [f"`{member.__name__}{text}`"] if (text := signature(member)) else []
                parts += [*heading, *call, prose(member), *fields(member)]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
