"""From a message to its handler. A message that is not exactly right is refused by name, and changes nothing."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from importlib.resources import files
from typing import Any

import msgspec

from admitd import __version__
from admitd.core.errors import LedgerFailed
from admitd.daemon.rpc.connection import Call, HungUp, VarlinkError
from admitd.daemon.rpc.methods import asking, breaking, history, holding, keys, looking, operating, steering, steps
from admitd.daemon.services import Daemon
from admitd.protocol.encoding import encode
from admitd.protocol.framing import INTERFACE
from admitd.protocol.invalid import explain
from admitd.protocol.methods import METHODS, AdmitGroup, Parameters, Withdraw

SERVICE = "org.varlink.service"

Handler = Callable[[Daemon, Call, Any], Awaitable[object]]

LOOK_PATIENCE = 1.0  # an operator must be able to look at a host whose disk hangs


def _once_stored(look: Handler) -> Handler:
    """What a caller has seen must not be undone by a crash."""

    async def handler(daemon: Daemon, call: Call, parameters: Any) -> object:
        reply = msgspec.Raw(encode(await look(daemon, call, parameters)))  # as things are now
        with suppress(LedgerFailed, TimeoutError):
            async with asyncio.timeout(LOOK_PATIENCE):
                await daemon.engine.synced()
        return reply

    return handler


HANDLERS: dict[str, Handler] = {
    "Admit": asking.admit,
    "AdmitGroup": asking.admit_group,
    "Plan": asking.plan,
    "Submit": asking.submit,
    "Resume": asking.resume,
    "Bind": holding.bind,
    "Start": holding.start,
    "Transfer": holding.transfer,
    "Finish": holding.finish,
    "Clear": holding.clear,
    "Cancel": holding.cancel,
    "Stop": holding.stop,
    "StopTenant": holding.stop_tenant,
    "Withdraw": holding.withdraw,
    "ConfirmOutput": keys.confirm_output,
    "ReportLostOutput": keys.report_lost_output,
    "ListKeys": keys.list_keys,
    "Wake": holding.wake,
    "Wait": holding.wait,
    "Recover": holding.recover,
    "SetPriority": steering.set_priority,
    "Pause": steering.pause,
    "Find": _once_stored(history.find),
    "GetUsage": history.get_usage,
    "Show": _once_stored(looking.show),
    "List": _once_stored(looking.list_),
    "GetStatus": _once_stored(looking.get_status),
    "Events": looking.events,
    "Logs": looking.logs,
    "Drain": operating.drain,
    "Shutdown": operating.shutdown,
    "Gc": operating.gc,
    "ListWorkspaces": _once_stored(operating.list_workspaces),
    "DiscardWorkspace": operating.discard_workspace,
    "BeginStep": steps.begin_step,
    "EndStep": steps.end_step,
    "Repair": steps.repair,
    "ListScopes": _once_stored(breaking.list_scopes),
    "ReportScope": breaking.report_scope,
    "ResetScope": breaking.reset_scope,
}


class _Message(msgspec.Struct):
    method: str
    parameters: msgspec.Raw = msgspec.Raw(b"{}")
    more: bool | None = None
    oneway: bool | None = None


class _Named(Parameters):
    interface: str


async def _get_info(daemon: Daemon, call: Call, parameters: Parameters) -> object:
    about = {"vendor": "admitd", "product": "admitd", "version": __version__, "url": "man:admitd(8)"}
    return about | {"interfaces": [SERVICE, INTERFACE]}


async def _get_description(daemon: Daemon, call: Call, parameters: _Named) -> object:
    if parameters.interface not in (SERVICE, INTERFACE):
        raise VarlinkError("InterfaceNotFound", interface=parameters.interface[:256])
    return {"description": files("admitd.protocol").joinpath(f"{parameters.interface}.varlink").read_text()}


_ROUTES: dict[str, tuple[Handler, type[msgspec.Struct]]] = {
    f"{SERVICE}.GetInfo": (_get_info, Parameters),
    f"{SERVICE}.GetInterfaceDescription": (_get_description, _Named),
    **{f"{INTERFACE}.{name}": (handler, METHODS[name].parameters) for name, handler in HANDLERS.items()},
}
_decode_message = msgspec.json.Decoder(_Message).decode


def dispatch(daemon: Daemon, call: Call, frame: bytes) -> Awaitable[object]:
    try:
        message = _decode_message(frame)
        call.more, call.oneway = bool(message.more), bool(message.oneway)
        if message.method not in _ROUTES:
            interface = message.method.rpartition(".")[0]
            if interface in (SERVICE, INTERFACE):
                raise VarlinkError("MethodNotFound", method=message.method[:256])
            raise VarlinkError("InterfaceNotFound", interface=(interface or message.method)[:256])
        handler, kind = _ROUTES[message.method]
        parameters = _parameters(message.parameters, kind)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise _invalid(error) from None
    if _asks_with_token(parameters) and call.is_abandoned:
        raise HungUp  # its caller gave up on a daemon that did not answer, and has told its user so
    return handler(daemon, call, parameters)


def _asks_with_token(parameters: msgspec.Struct) -> bool:
    """Whether this is a request for work from a caller that repeats it for as long as it wants the work done."""
    requests = parameters.requests if isinstance(parameters, AdmitGroup) else [parameters]
    return not isinstance(parameters, Withdraw) and any(getattr(request, "token", None) for request in requests)


def _parameters(raw: msgspec.Raw, kind: type[msgspec.Struct]) -> msgspec.Struct:
    """In varlink, a null is the same as a field that was left out."""
    try:
        return msgspec.json.decode(raw, type=kind)
    except msgspec.ValidationError as error:
        if explain(error).got != "null":
            raise
    return msgspec.convert(_without_nulls(msgspec.json.decode(raw) or {}), kind, builtin_types=(), str_keys=True)


def _without_nulls(value: object) -> object:
    if isinstance(value, dict):
        return {name: _without_nulls(field) for name, field in value.items() if field is not None}
    return [_without_nulls(item) for item in value] if isinstance(value, list) else value


def _invalid(error: Exception) -> VarlinkError:
    path, problem, _ = explain(error)
    return VarlinkError(
        "InvalidParameter", parameter=path or "message", message=f"invalid {path or 'message'}: {problem}"
    )
