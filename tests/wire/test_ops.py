import pytest

from admitd.protocol.ops import Tasks, Wait, drive


def test_an_interruption_lets_each_operation_clean_up_and_starts_no_new_one():
    tasks, happened = Tasks(), []

    def late():
        happened.append("started late")
        yield Wait(timeout=0)

    def worker():
        try:
            yield Wait(timeout=30)
        finally:
            tasks.start(late())
            yield Wait(timeout=0)
            happened.append("cleaned up")

    def interrupter():
        yield Wait(timeout=0)
        raise KeyboardInterrupt

    tasks.start(worker())
    tasks.start(interrupter())
    with pytest.raises(KeyboardInterrupt):
        drive(tasks.run(lambda: not tasks))
    assert happened == ["cleaned up"]
