from admitd.cli import units


def test_a_path_is_quoted_for_systemd():
    assert units.exec_start(["/a b/100%/$X/é/admitd"]) == '":/a b/100%%/$X/\\xc3\\xa9/admitd"'


def test_a_path_that_systemd_refuses_goes_through_a_shell():
    assert units.exec_start(["/it's/admitd"]) == '":/bin/sh" "-c" "exec \\x22$0\\x22 \\x22$@\\x22" "/it\'s/admitd"'


def test_the_service_finds_the_shells_ledger_and_gets_no_other_variable():
    rendered = units.render(
        ["/v/admitd"], "/s/admitd", {"XDG_STATE_HOME": "/s", "XDG_CONFIG_HOME": "relative", "TOKEN": "/x"}
    )
    lines = [line for line in rendered[units.SERVICE].splitlines() if line.startswith(("ExecStart", "Environment"))]
    assert lines == ['ExecStart=":/v/admitd"', 'Environment="XDG_STATE_HOME=/s"']
    assert all(rendered[name].startswith(units.MARK) for name in units.NAMES)
