from tests.harness import until_exists


def test_a_waiter_that_the_new_daemon_can_never_fit_is_refused(daemon):
    running = daemon.submit("-m", "600M", "--", *until_exists(daemon.work / "never"))
    daemon.reaches(running, "ALLOCATED")
    waiting = daemon.submit("-m", "600M", "--", "true")
    daemon.kill()
    daemon.start(memory={"pool": "500M"})
    assert "can never fit" in daemon.admit("wait", waiting, status=125).stderr
    assert daemon.show(running)["state"] == "ALLOCATED"
