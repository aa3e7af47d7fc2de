from importlib.resources import files

import msgspec

from admitd.daemon.rpc.dispatch import HANDLERS
from admitd.protocol import idl
from admitd.protocol.methods import METHODS
from tests.restart.support import error_of


def test_varlink_file_is_current():
    assert files("admitd.protocol").joinpath("io.admitd.Admission.varlink").read_text() == idl.describe()


def test_every_method_has_a_handler():
    assert HANDLERS.keys() == METHODS.keys()


def test_null_is_the_same_as_left_out(daemon):
    wire = daemon.wire()
    nulls = dict.fromkeys(field.name for field in msgspec.structs.fields(METHODS["Admit"].parameters))
    assert wire.call("Admit", **nulls)["parameters"]["execution"]["state"] == "RESERVED"
    assert not error_of(wire.call("Submit", command=["true"], inherit={"umask": None}, priority=None))
    wire.socket.sendall(b'{"method": "io.admitd.Admission.List", "parameters": null, "more": null}\0')
    assert len(wire.receive()["parameters"]["executions"]) >= 1
    assert wire.call("Show", id=None)["parameters"]["parameter"] == "id"


def test_unknown_and_mistyped_parameters_are_refused_by_name(daemon):
    wire = daemon.wire()
    for method in METHODS:
        reply = wire.call(method, memmory=1)
        assert (error_of(reply), reply["parameters"]["parameter"]) == ("InvalidParameter", "memmory"), method
    for value in ("4G", -1, 0, 1.5, True, [], 1 << 80):
        assert wire.call("Admit", memory=value)["parameters"]["parameter"] == "memory"
    assert error_of(wire.call("Launch")) == "MethodNotFound"
    assert error_of(wire.call("org.example.Launch")) == "InterfaceNotFound"
    assert daemon.call("List", all=True)["executions"] == []


def test_replies_keep_their_order_and_oneway_has_none(daemon):
    wire = daemon.wire()
    wire.send("Admit", {"name": "first"}, oneway=True)
    wire.send("Admit", {"name": "second"})
    wire.send("Show", {"id": 1})
    assert [wire.receive()["parameters"]["execution"]["name"] for _ in range(2)] == ["second", "first"]
