"""The manual's configuration: its keys, its environment variables and its YAML examples."""

import re
import textwrap
from pathlib import Path

import pytest
import yaml

from gpuledger.client.credentials import TOKEN_VARIABLE
from gpuledger.config import Config, load_config
from gpuledger.config.section import Dated
from gpuledger.config.yaml_file import load_yaml_model
from gpuledger.meter.recorder import _LAUNCHERS
from gpuledger.replay.policy import Policy
from scripts.reference._configuration_examples import EXAMPLES
from scripts.reference._configuration_keys import keys_of
from scripts.reference._environment import READ

ROOT = Path(__file__).parents[2]
YAML_BLOCK = re.compile(r"^( *)```ya?ml\b.*\n((?s:.*?))^\1```", re.MULTILINE)
# A key of each other program whose YAML the manual shows: Prometheus, Kubernetes and Helm.
OTHERS = {"scrape_configs", "apiVersion", "resources", "image", "config"}
VARIABLE = re.compile(
    r'\b(?:env|environ|environment)(?:\.get\(|\[)"(\w+)"|(?:getenv\(|envvar=)"(\w+)"'
    r'|"(\w+)" (?:not )?in (?:env|os\.environ)\b'
)


def yaml_examples():
    for page in (ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))):
        text = page.read_text(encoding="utf-8")
        for block in YAML_BLOCK.finditer(text):
            line = text.count("\n", 0, block.start()) + 1
            yield f"{page.relative_to(ROOT)}:{line}", textwrap.dedent(block[2])


def test_every_yaml_example_loads(tmp_path):
    """A block is a configuration, unless it has a key of a policy or of another program."""
    file, refused, loaded = tmp_path / "example.yaml", {}, set()
    for place, text in yaml_examples():
        file.write_text(text, encoding="utf-8")
        try:
            keys = set(yaml.safe_load(text))
            if keys & Policy.model_fields.keys():
                load_yaml_model(file, Policy)
            elif not keys & OTHERS:
                load_config(file)
                loaded |= keys
        except Exception as error:
            refused[place] = str(error)
    assert refused == {}
    assert loaded == {key.name for key in keys_of(Config)}


def test_each_keys_example_shows_that_key():
    shown = {key: list(yaml.safe_load(example)) for key, (example, _) in EXAMPLES.items()}
    assert shown == {key.name: [key.name] for key in keys_of(Config)}


def test_a_key_needs_a_description():
    class Lease(Dated):
        gpus: int = 8
        """The size."""
        price: float = 0  # a comment is not enough

    with pytest.raises(ValueError, match=r"Lease\.price needs a docstring"):
        keys_of(Lease)


def test_the_listed_environment_variables_are_those_that_the_source_reads():
    read = {TOKEN_VARIABLE, *(name for pair in _LAUNCHERS for name in pair)}
    for file in (ROOT / "src").rglob("*.py"):
        read |= {"".join(found) for found in VARIABLE.findall(file.read_text(encoding="utf-8"))}
    assert read == {name for names in READ for name in names.split()}, "See _environment.py"
