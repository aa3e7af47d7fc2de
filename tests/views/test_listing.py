import json

from tests.harness import until_exists


def test_nothing_live_is_an_empty_array_and_an_empty_table(daemon):
    assert daemon.admit("list", "--json").stdout == "[]\n"
    assert daemon.admit("list").stdout == ""


def test_pages_join_into_one_array_and_one_table(daemon):
    wire = daemon.wire()
    daemon.submit("-m", "1G", "--", *until_exists(daemon.work / "never"))
    for _ in range(204):
        wire.send("Admit", {"memory": 1 << 30, "wait": False, "name": "é"})
    for _ in range(204):
        assert "error" not in wire.receive()
    wire.call("Cancel", id=2)

    text = daemon.admit("list", "--all", "--json").stdout
    assert text == json.dumps(json.loads(text), indent=2) + "\n"
    assert [each["id"] for each in json.loads(text)] == list(range(1, 206))
    assert [line.split()[0] for line in daemon.admit("list").stdout.splitlines()] == [
        "ID",
        "1",
        *map(str, range(3, 206)),
    ]
    assert [each["id"] for each in daemon.json("why")] == list(range(3, 206))
    assert daemon.json("show", 3) == daemon.show(3)


def test_status_imports_nothing_slow(daemon):
    result = daemon.admit("status", env=daemon.env | {"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "admitd.cli.display.overview" in imported
    assert not imported & {"rich", "msgspec", "psutil", "asyncio"}
    assert daemon.json("status").keys() == daemon.status().keys()


def test_a_locale_without_the_glyphs_gets_ascii(daemon):
    daemon.call("Admit", memory=1 << 29, name="日本")
    for verb in ("status", "top"):
        text = daemon.admit(verb, env=daemon.env | {"PYTHONIOENCODING": "ascii"}).stdout
        assert text.isascii()
        assert "+ promised 512M" in text
