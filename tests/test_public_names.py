import sys

import pytest

import nakadipy
import nakadipy.bridge
import nakadipy.streams
import nakadipy.testing


@pytest.mark.parametrize("package", [nakadipy, nakadipy.bridge, nakadipy.streams, nakadipy.testing])
def test_every_public_name_loads_and_no_other(package):
    assert [name for name in package.__all__ if not hasattr(package, name)] == []
    assert set(package.__all__) <= set(dir(package))
    assert not hasattr(package, "Sequence")


def test_a_plain_import_still_reaches_the_modules(command):
    program = "import nakadipy; print(nakadipy.errors.NakadiError is nakadipy.NakadiError)"
    assert command.run("-c", program, program=sys.executable).out == "True\n"
