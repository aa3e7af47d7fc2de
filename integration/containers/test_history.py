"""What two users of the system daemon learn of each other's history, and can do to each other's jobs."""


def test_names_tenants_and_usage_are_each_users_own(service, ada, bob):
    labels = ["--name", "private-name", "--tenant", "private-tenant"]
    ada.admit("run", *labels, "--", "sh", "-c", "echo typed | cat")
    id = ada.submit(*labels, "--", "sleep", "600")
    ada.reaches(id, "ALLOCATED")
    uid = ada.show(id)["owner"]

    for by in ("user", "tenant", "name"):
        (seen,) = [each for each in bob.json("usage", "--by", by)["consumers"] if each["owner"] == uid]
        assert (seen["label"], seen["cpu_time"], seen["io_written"]) == (None, None, None) and seen["executions"] >= 2
    everything = bob.admit("usage").stdout + bob.admit("list", "--all", "--json").stdout + bob.admit("trace").stdout
    assert "private-" not in everything and "echo typed" not in everything
    assert bob.json("list", "--all", *labels[:2]) == bob.json("list", "--all", *labels[2:]) == []
    for user in (bob, service):
        assert user.json("stop", *labels[2:]) == []
        assert "nor the name" in user.admit("stop", "private-name", status=125).stderr
    for words in (["pause", id], ["priority", id, 1]):
        assert "another user" in bob.admit(*words, status=125).stderr

    assert "private-name" in [each["label"] for each in service.json("usage")["consumers"]]
    paused = service.json("pause", id)
    service.eventually(lambda: "frozen 1" in service.cgroup_file(paused, "cgroup.events"))
    service.sh("systemctl restart admitd")
    assert ada.show("private-name")["suspended"] and "frozen 1" in service.cgroup_file(ada.show(id), "cgroup.events")
    assert [each["outcome"] for each in ada.json("stop", *labels[2:])] == ["stopped"]


def test_the_journal_has_the_command_as_it_was_typed(service):
    service.admit("run", "--", "sh", "-c", "echo typed | cat")
    assert service.story(service.last()["id"])[0]["ADMIT_TITLE"] == "echo typed | cat"
