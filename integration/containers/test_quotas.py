"""Two users under quotas and with shared GPUs, on the system daemon."""

from integration.service import holding

CONFIG = """
[memory]
pause = "1h"
[quota]
user = "128M"
[resources.gpu]
items = ["a", "b"]
variable = "GPU"
"""


def test_a_quota_holds_one_user_back_and_leaves_the_other_alone(service, ada, bob):
    with service.configured(CONFIG):
        assert "can never fit the user quota of 128M" in ada.admit("run", "-m", "200M", "true", status=125).stderr
        grower = ada.submit("--take", "gpu", "--lock", "deploy", "--", "sh", "-c", holding(200))
        ada.eventually(lambda: ada.show(grower)["paused"])
        assert "the user quota of 128M" in " ".join(ada.admit("why", grower).stdout.split())
        waiter = ada.submit("-m", "64M", "--", "true")
        assert [each["kind"] for each in ada.show(waiter)["blockers"]] == ["quota"]

        same = "-m", "100M", "--take", "gpu", "--lock", "deploy", "--max-wait", "0"
        assert bob.admit("run", *same, "--", "sh", "-c", "echo $GPU").stdout == "b\n"
        (seen,) = (each for each in bob.json("list") if each["id"] == grower)
        assert not any(seen[name] for name in ("take", "items", "variables", "lock", "blockers"))

        service.host.run("sed -i 's/1h/0.1s/' /etc/admitd/config.toml && systemctl reload admitd")
        ended = ada.reaches(grower, "RELEASED")
        assert ended["outcome"] == "memory-limit"
        assert "stopped at the user quota of 128M" in ended["reason"]
        ada.admit("wait", waiter)
