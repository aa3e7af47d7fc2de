"""A log that has lost its beginning is never passed off as the whole output."""

import pytest


def test_the_python_client_tells_of_output_that_the_log_no_longer_has(site):
    client = site.start(limits={"log": "256K"}).client()
    id = client.wait(client.submit(["seq", "100000"]).id).id
    for read in (client.logs, lambda id: b"".join(client.follow(id))):
        with pytest.warns(RuntimeWarning, match=r"is left out.*\[limits\] log"):
            assert read(id).endswith(b"\n100000\n")
