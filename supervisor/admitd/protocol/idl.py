"""Writes the interface's definition from its types: python -m admitd.protocol.idl >io.admitd.Admission.varlink"""

import textwrap

from msgspec import inspect

from admitd.core.errors import ERRORS
from admitd.protocol.framing import INTERFACE
from admitd.protocol.methods import METHODS

_PREAMBLE = (
    "Admission control for a shared Linux host. Sizes are bytes, durations are seconds, and moments are seconds since "
    "the epoch. A call that names an execution, a key or a token is safe to repeat."
)
_SIMPLE = {
    inspect.IntType: "int",
    inspect.FloatType: "float",
    inspect.BoolType: "bool",
    inspect.StrType: "string",
    inspect.BytesType: "string",
    inspect.EnumType: "string",  # varlink's own enums cannot hold a dash
}


def _comment(text: str | None, indent: str = "") -> str:
    lines = textwrap.wrap(" ".join((text or "").split()), 116 - len(indent))
    return "".join(f"{indent}# {line}\n" for line in lines)


def _element(name: str) -> str:
    assert name.isidentifier(), f"systemd's parser refuses a list or map of {name}; wrap it in a type"
    return name


class _Writer:
    def __init__(self) -> None:
        self.types: dict[str, str] = {}

    def fields(self, struct: inspect.Type, *, defaults_optional: bool) -> str:
        assert isinstance(struct, inspect.StructType)
        lines = []
        for field in struct.fields:
            remarks: list[str] = []
            kind = self._name(field.type, remarks, defaults_optional)
            if defaults_optional and not field.required and not kind.startswith("?"):
                kind = f"?{kind}"
            lines.append(f"{_comment(' '.join(remarks), '  ')}  {field.name}: {kind}")
        return "(\n" + ",\n".join(lines) + "\n)" if lines else "()"

    def _name(self, kind: inspect.Type, remarks: list[str], defaults_optional: bool) -> str:
        def inner(other: inspect.Type) -> str:
            return self._name(other, remarks, defaults_optional)

        match kind:
            case inspect.Metadata():
                remarks.append((kind.extra_json_schema or {}).get("description", ""))
                return inner(kind.type)
            case inspect.UnionType():
                return "?" + inner(next(each for each in kind.types if not isinstance(each, inspect.NoneType)))
            case inspect.ListType() | inspect.VarTupleType():
                return "[]" + _element(inner(kind.item_type))
            case inspect.DictType():
                return "[string]" + _element(inner(kind.value_type))
            case inspect.StructType():
                name = kind.cls.__name__
                if name not in self.types:
                    body = self.fields(kind, defaults_optional=defaults_optional)
                    self.types[name] = f"{_comment(kind.cls.__doc__)}type {name} {body}"
                return name
            case inspect.EnumType():
                remarks.append(f"One of: {', '.join(member.value for member in kind.cls)}.")
        return _SIMPLE[type(kind)]


def describe() -> str:
    writer = _Writer()
    methods = [
        f"{_comment(method.doc)}method {name}"
        f"{writer.fields(inspect.type_info(method.parameters), defaults_optional=True)} -> "
        f"{writer.fields(inspect.type_info(method.reply), defaults_optional=False)}"
        for name, method in METHODS.items()
    ]
    errors = [f"{_comment(error.__doc__)}error {name} (message: string, id: ?int)" for name, error in ERRORS.items()]
    return (
        "\n\n".join([f"{_comment(_PREAMBLE)}interface {INTERFACE}", *writer.types.values(), *methods, *errors]) + "\n"
    )


if __name__ == "__main__":
    print(describe(), end="")
