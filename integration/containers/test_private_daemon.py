"""A user's own daemon under the user's manager, and hosts where a manager cannot be used."""

from integration.hosts.project import GUEST_CHECKOUT, GUEST_VENV
from integration.service import Gate, Service


def cgroup_of_daemon(user):
    return user.sh(f"tail -n1 /proc/{user.json('status')['pid']}/cgroup")


def test_the_first_call_starts_a_transient_unit_that_outlives_its_caller(solo):
    solo.sh("systemd-run --user --quiet --wait --pipe admit run -- true")
    assert f"/user@{solo.sh('id -u')}.service/app.slice/admitd-" in cgroup_of_daemon(solo)
    execution = solo.last()
    assert (execution["backend"], execution["outcome"]) == ("systemd", "succeeded")
    assert execution["cgroup"].endswith(f".service/admit.slice/admit-elastic.slice/{execution['unit']}")
    from_cron = Service(solo.host, solo.user, {"XDG_RUNTIME_DIR": None, "DBUS_SESSION_BUS_ADDRESS": None})
    assert from_cron.json("status")["pid"] == solo.json("status")["pid"]
    solo.admit("shutdown")
    solo.host.wait_until("! systemctl --user list-units --all --no-legend 'admitd-*' | grep .", user=solo.user)


def test_the_user_units_activate_and_restart_without_harm(solo):
    gate = Gate(solo.host)
    solo.sh("systemctl --user start admitd.socket")
    submitted = solo.admit("submit", "--scratch", "--", *gate.then("sh", "-c", "grep NoNewPrivs /proc/self/status"))
    id = int(submitted.stdout)
    assert "enable-linger" not in submitted.stderr
    assert cgroup_of_daemon(solo).endswith("/admitd.service")
    assert solo.reaches(id, "ALLOCATED")["unit"].endswith(".service")
    solo.sh("systemctl --user restart admitd")
    gate.open()
    solo.admit("wait", id)
    assert solo.admit("logs", id).stdout == "NoNewPrivs:\t0\n"
    solo.wait_for_no_units()


def test_a_socket_unit_beside_a_self_started_daemon_names_the_way_out(solo):
    solo.admit("status")
    solo.sh("systemctl --user start admitd.socket")
    assert "`admit setup`" in solo.admit("run", "--", "true", status=125).stderr


def test_without_lingering_submit_says_how_to_outlive_a_logout(service, solo):
    service.sh(["rm", f"/var/lib/systemd/linger/{solo.user}"])
    assert "loginctl enable-linger" in solo.admit("submit", "--", "true").stderr


def test_with_no_bus_jobs_run_on_the_process_backend(service):
    eve = Service(service.host, "eve")
    try:
        assert eve.admit("run", "-m", "50M", "--", "echo", "ran").stdout == "ran\n"
        execution = eve.last()
        assert (execution["backend"], execution["enforcement"], execution["unit"]) == ("process", "sampled", None)
    finally:
        eve.admit("shutdown", "--cancel")


def test_a_manager_whose_bus_does_not_answer_is_named(solo):
    solo.sh("systemctl --user mask --runtime --now dbus.socket dbus.service && test -S $XDG_RUNTIME_DIR/bus")
    try:
        solo.admit("run", "--", "true")
        status = solo.json("status")
        assert status["backend"] == "process"
        assert "its bus cannot be used" in status["problems"][0]["message"]
    finally:
        solo.admit("shutdown", "--cancel")


def test_a_manager_without_pystemd_is_named_with_the_install_command(solo):
    solo.sh(f"""
        set -e
        python3 -m venv --without-pip venv && cd venv/lib/python3*/site-packages
        ln -s {GUEST_VENV}/lib/python3*/site-packages/* . && rm pystemd*
    """)
    try:
        first = solo.host.run(f"venv/bin/python {GUEST_CHECKOUT}/bin/admit run -- true", user=solo.user)
        assert "pystemd is not installed" in first.stderr and "pip install 'admitd[systemd]'" in first.stderr
        status = solo.json("status")
        assert status["backend"] == "process" and "pystemd" in status["problems"][0]["message"]
    finally:
        solo.admit("shutdown", "--cancel")


def test_a_keeper_does_not_hold_up_a_logout_while_it_looks_for_the_daemon(solo):
    gate, drop_in = Gate(solo.host), ".config/systemd/user/admit-.service.d/held.conf"
    solo.host.write(drop_in, f"[Service]\nExecStartPre=sh -c '{gate.script}'\n", user=solo.user)
    solo.sh("systemctl --user daemon-reload")
    solo.admit("run", "--", "true")
    daemon = solo.json("status")["pid"]
    solo.submit("--", "true")
    solo.host.wait_until(["pgrep", "--full", gate.path])
    solo.sh(f"kill {daemon}")
    solo.host.wait_until(f"! test -e /proc/{daemon}")
    gate.open()
    keeper = f"pgrep --uid {solo.user} --full 'keeper/__main__[.]py' --count"
    solo.host.wait_until(f"(( $({keeper}) >= 2 ))")  # it has forked the command, and holds it
    solo.sh("systemctl --user stop admit.slice", timeout=30)
