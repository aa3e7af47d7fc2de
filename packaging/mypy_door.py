"""A mypy plugin: code outside admitd.core may read the core's state, and changes it only by sending events."""

from collections.abc import Callable

from mypy.plugin import AttributeContext, FunctionContext, MethodContext, Plugin
from mypy.types import Instance, Type, get_proper_type

_CORE = "admitd.core."
_MARK = "__belongs_to_the_core__"  # on the type of a collection, so that it is also known under another name
_COLLECTIONS = ("builtins.list", "builtins.dict", "builtins.set", "collections.deque")
_MUTATORS = {
    *("__setitem__", "__delitem__", "__iadd__", "__ior__", "__iand__", "__isub__", "add", "append", "clear", "discard"),
    *("extend", "insert", "pop", "popitem", "popleft", "remove", "reverse", "setdefault", "sort", "update"),
}
_CHANGE_THEIR_JOB = {
    f"{_CORE}job.{name}"
    for name in (
        "durable.add_step",
        "durable.repair",
        "endings.double_room",
        "endings.reset",
        "lifecycle.move",
        "lifecycle.record",
    )
}


def _is_outside(context: AttributeContext | MethodContext | FunctionContext) -> bool:
    return not context.api.tree.fullname.startswith(_CORE)


def _refuse(context: AttributeContext | MethodContext | FunctionContext) -> None:
    context.api.fail("This changes the core's state from outside; send an event instead", context.context)


def _attribute(context: AttributeContext) -> Type:
    found = get_proper_type(context.default_attr_type)
    if _is_outside(context):
        if context.is_lvalue:
            _refuse(context)
        elif isinstance(found, Instance) and found.type.fullname in _COLLECTIONS:
            return found.copy_with_extra_attr(_MARK, found)
    return context.default_attr_type


def _mutator(context: MethodContext) -> Type:
    owner = get_proper_type(context.type)
    if isinstance(owner, Instance) and owner.extra_attrs and _MARK in owner.extra_attrs.attrs:
        _refuse(context)
    return context.default_return_type


def _changing_function(context: FunctionContext) -> Type:
    if _is_outside(context):
        _refuse(context)
    return context.default_return_type


class Door(Plugin):
    def get_function_hook(self, fullname: str) -> Callable[[FunctionContext], Type] | None:
        return _changing_function if fullname in _CHANGE_THEIR_JOB else None

    def get_attribute_hook(self, fullname: str) -> Callable[[AttributeContext], Type] | None:
        return _attribute if fullname.startswith(_CORE) and not fullname.startswith(f"{_CORE}errors.") else None

    def get_method_hook(self, fullname: str) -> Callable[[MethodContext], Type] | None:
        owner, _, name = fullname.rpartition(".")
        return _mutator if name in _MUTATORS and owner in _COLLECTIONS else None


def plugin(version: str) -> type[Plugin]:
    return Door
