"""The shortest way through each interface."""


def test_first_call_starts_the_daemon(site):
    result = site.self_starting().admit("run", "--", "echo", "hello")
    assert (result.stdout, result.stderr) == ("hello\n", "")
    assert site.show(1)["outcome"] == "succeeded"


def test_python_client_runs_a_command(daemon):
    result = daemon.client().run(["cat"], input="hello", capture_output=True, text=True, memory="64M")
    assert (result.returncode, result.stdout, result.execution.state) == (0, "hello", "RELEASED")


def test_socket_admits_binds_and_clears(daemon):
    id = daemon.call("Admit", memory=64 << 20)["execution"]["id"]
    holder = daemon.popen(["sleep", "600"])
    assert daemon.call("Bind", id=id, pid=holder.pid)["execution"]["state"] == "ALLOCATED"
    holder.kill()
    holder.wait()
    assert daemon.call("Clear", id=id)["execution"]["state"] == "RELEASED"
