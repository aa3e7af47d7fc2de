"""Nothing of a job stays with the manager."""

# The delays spread the deaths over the time that a bind takes.
DYING_WHILE_BOUND = """
import subprocess, threading, admitd
with admitd.Client() as client:
    for step in range(100):
        with client.reserve(memory="16M") as reservation, subprocess.Popen(["sleep", "600"]) as child:
            threading.Timer(step / 25_000, child.kill).start()
            try:
                reservation.bind(child.pid)
            except admitd.AdmitError:
                pass
print("null")
"""


def test_a_process_that_dies_while_it_is_bound_leaves_no_scope(service):
    service.python(DYING_WHILE_BOUND)
    service.wait_for_no_units()


def test_the_journal_fields_of_ended_jobs_are_removed(service):
    ended, running = service.submit("--", "true"), service.submit("--", "sleep", "600")
    service.admit("wait", ended)
    unit = service.reaches(running, "ALLOCATED")["unit"]
    service.host.wait_until(["test", "!", "-L", f"/run/systemd/units/invocation:{service.show(ended)['unit']}"])
    files = "/run/systemd/units/log-extra-fields:admit-*"
    service.sh(f"touch --date='1 minute ago' {files}; systemctl restart admitd")
    assert service.sh(f"ls {files}") == files.replace("admit-*", unit)
