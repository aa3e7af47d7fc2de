"""More work at once than the 2 GiB host can hold."""

JOBS = 6
# dd holds its buffer for as long as nothing reads the pipe. Without fullblock, a pause would cut its read short.
# It runs under another name, so that the sizes which other tests have taught the daemon about dd do not apply.
# Emulation slows the daemon far more than it does the zeroing of pages. Random bytes keep their speeds in proportion.
FILL = "/run/fill if=/dev/urandom bs=400M count=1 iflag=fullblock"
JOB = FILL + " | {{ head -c1 >/dev/null && sleep 2; }}; echo {} >>/run/finished"
BYSTANDER = "import time; held = b'x' * (450 << 20); print('ready', flush=True); time.sleep(900)"


def oom_kills(service):
    return int(service.sh("sed -n 's/^oom_kill //p' /proc/vmstat"))


def test_a_burst_that_provokes_the_oom_killer_finishes_under_admitd(service):
    host = service.host
    host.run("ln -sf $(command -v dd) /run/fill")
    host.write("/run/finished", "")
    host.write("/run/burst", "".join(JOB.format(number) + "\n" for number in range(JOBS)))
    bystander, before = host.start(["python3", "-IS", "-c", BYSTANDER]), oom_kills(service)
    try:
        service.eventually(lambda: bystander.stdout)
        service.admit("batch", "/run/burst")
        assert sorted(service.sh("cat /run/finished").split()) == [str(number) for number in range(JOBS)]
        assert oom_kills(service) == before
        assert min(each["memory_peak"] for each in service.json("list", "--all")[-JOBS:]) >= 400 << 20
        assert bystander.returncode is None

        bare = host.start('while read -r line; do sh -c "${line/sleep 2/sleep 600}" & done </run/burst; wait')
        try:
            service.eventually(lambda: oom_kills(service) > before)
        finally:
            bare.kill()
    finally:
        bystander.kill()
