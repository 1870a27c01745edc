"""Real captures, with the facts and verdicts that their manifests give."""

import pytest

from hostbench.checks.base import Expected
from hostbench.inspection import FORMATS, inspect
from support import needs


def inspected(folder, entry):
    with needs.shared_file(f"{folder}/{entry['file']}").open("rb") as file:
        return inspect(file, Expected())


@pytest.mark.parametrize("folder", ["corpus", "cases"])
def test_every_entry_gets_its_facts_and_verdict(folder):
    known = {each.name for each in FORMATS}
    entries = [entry for entry in needs.manifest(folder) if entry["format"] in known]
    assert entries
    for entry in entries:
        result = inspected(folder, entry)
        assert result.format == entry["format"], entry["file"]
        assert result.status in entry.get("verdict", [result.status]), entry["file"]
        for fact, value in entry.get("facts", {}).items():
            wanted = sorted(value) if isinstance(value, list) else value
            assert result.facts[fact] == wanted, (entry["file"], fact)
        if entry.get("gpus"):
            assert {gpu for each in result.findings for gpu in each.gpus} == set(entry["gpus"])


@pytest.mark.parametrize("folder", ["corpus", "cases"])
def test_other_tools_output_is_never_mistaken_for_a_known_format(folder):
    known = {each.name for each in FORMATS}
    for entry in needs.manifest(folder):
        if entry["format"] not in known:
            result = inspected(folder, entry)
            assert (result.format, result.status) == (None, "error"), entry["file"]
