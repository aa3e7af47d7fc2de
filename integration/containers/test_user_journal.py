"""journald has one rate limit for all of a user manager's units, and takes no extra fields from them."""

from integration.service import Gate


def finished(user, script):
    id = user.submit("--", "sh", "-c", script)
    user.admit("wait", id)
    return id


def test_a_jobs_output_is_found_by_its_id_and_crowds_nobody_out(service, solo):
    mine = f"_UID={solo.sh('id -u')}"

    def lines(id):
        entries = service.journal(f"ADMIT_ID={id}", "SYSLOG_IDENTIFIER=admit", mine)
        return [line for entry in entries for line in entry["MESSAGE"].split("\n")]

    long, flood = finished(solo, "seq 60000"), finished(solo, "seq 3000000")
    short = finished(solo, "echo '<3>out'; echo err >&2; printf unfinished")
    solo.sh(f"systemd-run --user --quiet --wait sh -c 'echo neighbour-of-{solo.user}; sleep 0.2'")
    service.host.wait_until(f"journalctl --output=cat {mine} | grep -x neighbour-of-{solo.user}", 20)
    service.eventually(lambda: lines(short) == ["<3>out", "err", "unfinished"])
    assert lines(long) == [str(number) for number in range(1, 60001)]
    assert any(f"`admit logs {flood}`" in line for line in lines(flood))
    assert solo.sh(f"admit logs {flood} | wc -l") == "3000000"
    service.eventually(lambda: service.journal(f"ADMIT_ID={short}", "ADMIT_OUTCOME=succeeded", mine))


def test_a_line_reaches_the_journal_while_its_job_runs(service, solo):
    gate = Gate(solo.host)
    id = solo.submit("--", "sh", "-c", f"seq 500; echo waiting-for-{solo.user}; {gate.script}")
    service.host.wait_until(f"journalctl --output=cat ADMIT_ID={id} | grep -x waiting-for-{solo.user}", 20)
    gate.open()


MANY_EVENTS = """
import admitd
with admitd.Client() as client:
    for _ in range(30):
        for reservation in client.reserve_group([{"memory": "1M"}] * 50):
            last = reservation.clear().id
print(last)
"""


def test_the_daemons_own_entries_stay_within_a_share(service, solo):
    mine = f"_UID={solo.sh('id -u')}"
    last = solo.python(MANY_EVENTS)
    service.host.wait_until(f"journalctl --output=cat {mine} ADMIT_ID={last} | grep 'execution {last} released'", 20)
    entries = service.journal("SYSLOG_IDENTIFIER=admitd", mine)
    assert sum(entry["MESSAGE"].count(" released: ") for entry in entries) == last
    assert len(entries) < 3 * last - 200
