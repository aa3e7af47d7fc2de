"""What it costs to run `true` in a unit of its own, with the system daemon."""

import subprocess
import tempfile

import admitd
from integration.benchmarks.tools import ms, quietly, rss, side_by_side, table

BATCH = 400


def main():
    client = admitd.Client()
    systemd_run = "`systemd-run --wait --pipe true`"
    actions = {
        "`true`": quietly("true"),
        "`tsp -f true`, with no unit": quietly("tsp", "-nf", "true"),
        systemd_run: quietly("systemd-run", "--quiet", "--wait", "--pipe", "true"),
        "`parallel ::: true`, with no unit": quietly("parallel", "--will-cite", ":::", "true"),
        "`admit run -- true`": quietly("admit", "run", "--", "true"),
        '`Client.run(["true"])`': lambda: client.run(["true"], check=True),
    }
    # A move between cgroups waits for an RCU grace period unless another came just before, so both cases are timed.
    series = side_by_side(actions, rounds=5, streak=20), side_by_side(actions, rounds=30, pause=0.1)
    subprocess.run(["tsp", "-K"], timeout=10)
    rows = [
        [name, *(f"{ms(times[name])} ({times[name] / times[systemd_run]:.2f})" for times in series)] for name in actions
    ]
    table(["Median (against systemd-run)", "Back to back", "100 ms apart"], rows)

    with tempfile.NamedTemporaryFile("w") as file:
        file.write("/bin/true\n" * BATCH)
        file.flush()
        xargs = "`xargs -P4 -n1 systemd-run --scope`"
        times = side_by_side(
            {
                xargs: quietly("xargs", "-a", file.name, "-P4", "-n1", "systemd-run", "--quiet", "--scope"),
                "`admit batch -j 4`": quietly("admit", "batch", "-q", "-j", "4", file.name),
            },
            rounds=5,
        )
    rows = [[name, f"{BATCH / time:.0f}", f"{times[xargs] / time:.2f}"] for name, time in times.items()]
    table([f"{BATCH} commands, a scope each", "A second", "Against xargs"], rows)
    print(f"\nThe daemon's RSS after all that: {rss(client.status().pid):.1f} MiB")


if __name__ == "__main__":
    main()
