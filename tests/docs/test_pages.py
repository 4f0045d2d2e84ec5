"""Checks the manual's links, and that it names what there is."""

import re

import nakadipy
import nakadipy.bridge
import nakadipy.streams
from nakadipy.monitoring.metrics import EndReason
from nakadipy.settings import BridgeSettings, StreamsAppSettings
from nakadipy.settings.sources import OTHER_SPELLINGS
from tests.helpers.command import ROOT
from tests.helpers.manual import PAGES


def test_the_manual_names_every_error_and_every_reason_for_a_disconnect():
    manual = "".join(page.read_text() for page in PAGES.values())
    names = [
        name
        for name in nakadipy.__all__ + nakadipy.streams.__all__ + nakadipy.bridge.__all__
        if name.endswith("Error")
    ] + list(EndReason)
    assert [name for name in names if f"`{name}`" not in manual] == []


def test_every_link_leads_to_a_file_and_a_heading():
    broken = []
    for page in [*PAGES.values(), ROOT / "CONTRIBUTING.md", *ROOT.glob("dev/*/README.md")]:
        for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", page.read_text()):
            path, _, anchor = link.partition("#")
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors_of(target)):
                broken.append((page.name, link))
    assert broken == []


def anchors_of(page):
    headings = re.findall(r"^#+ (.+)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_variable_in_the_manual_is_a_setting():
    known = {*BridgeSettings.model_fields, *StreamsAppSettings.model_fields, *OTHER_SPELLINGS}
    named = set(
        re.findall(
            r"NAKADION_(?!KAFKA_|SCHEMA_REGISTRY_)(\w*[A-Z])\b",
            "".join(p.read_text() for p in PAGES.values()),
        )
    )
    assert {name.lower() for name in named} - known == set()
