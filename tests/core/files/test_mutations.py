"""Mutated files load or are refused, and the loader and the schema agree on their structure."""

import json
import random
import re
import runpy
import sys
from collections import Counter
from importlib import resources

import jsonschema
import pytest

from planer import PlanerError
from planer_core._files import format as _format
from support.model_files import FIXTURES, run_script, saved

SCHEMA = json.loads(resources.files("planer_core").joinpath("schema.json").read_bytes())


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's cap on memory")
@pytest.mark.parametrize(("version", "count"), [(1, 1500), (2, 600)])
def test_mutants_load_or_are_refused_under_caps(tmp_path, version, count):
    tally = json.loads(run_script("mutations.py", tmp_path, count, version))
    assert sum(tally.values()) == count
    assert tally["refused"] > count / 3 and tally["ran"] > count / 30


def test_the_loader_and_the_schema_agree(tmp_path):
    jsonschema.Draft202012Validator.check_schema(SCHEMA)
    validator = jsonschema.Draft202012Validator(SCHEMA)
    mutated = runpy.run_path(str(FIXTURES.parent / "mutations.py"))["mutated"]
    originals = [
        json.loads(path.read_bytes())
        for path in (FIXTURES / "format1.json", FIXTURES / "format2.json", saved(tmp_path)[0])
    ]
    for original in originals:
        validator.validate(original)
    verdicts = Counter()
    for seed in range(900):
        document = mutated(originals[seed % 3], random.Random(seed))
        try:
            sound = "format" in document and _format.check_document(document) is None
        except PlanerError as error:
            if re.search("duplicate|the graph '|an earlier", str(error)):  # beyond a schema
                continue
            sound = False
        assert validator.is_valid(document) == sound, document
        verdicts[sound] += 1
    assert min(verdicts[True], verdicts[False]) > 100
