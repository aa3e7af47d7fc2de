"""A detached job whose output finds the log's disk full."""

import json

from integration.test_full_disk import DISK, FILL, sh, until

__all__ = ["sh"]


def test_lost_output_is_no_success(sh):
    sh(f"admit submit -- sh -c 'touch up; {until('[ -e go ]')}; seq 99999'; admit submit --after 1 -- touch wrong")
    sh(f"{until('[ -e up ]')}; {FILL}")
    end = sh("touch go; admit wait --quiet 1", check=False)
    assert end.returncode == 125 and "output was lost" in end.stderr
    sh(f"rm {DISK}/filler; ! admit wait 2 && test ! -e wrong")
    logs = sh("admit logs 1", check=False)
    assert logs.returncode == 125 and "disk was full" in logs.stderr
    ended = json.loads(sh("admit show 1 --json").stdout)
    assert (ended["outcome"], ended["exit_code"]) == ("failed", 0)
