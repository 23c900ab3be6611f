import subprocess
import sys
from dataclasses import fields
from pathlib import Path
from typing import get_args, get_origin

import pytest
import yaml
from pydantic import ValidationError

from gpuledger.config import Config, load_config
from gpuledger.config.secrets import Secret
from gpuledger.config.section import Section
from gpuledger.errors import InputError
from tests.commands import write


def load(text):
    Path("gpuledger.yaml").write_text(text)
    return load_config(None)


def test_no_file_and_an_empty_file_give_the_defaults():
    assert load_config(None) == load("# nothing\n") == load("rules:\npower:\n") == Config()


def test_the_environment_names_the_file_and_the_store_lies_beside_it(tmp_path, monkeypatch):
    (tmp_path / "etc").mkdir()
    (tmp_path / "etc/site.yaml").write_text("store: data\nrate: 2.5\ncurrency: eur\n")
    monkeypatch.setenv("GPULEDGER_CONFIG", "etc/site.yaml")
    config = load_config(None)
    assert (config.store, config.rate, config.currency) == (tmp_path / "etc/data", 2.5, "EUR")


def test_a_named_file_must_exist():
    with pytest.raises(InputError, match="cannot be read"):
        load_config(Path("absent.yaml"))


def test_names_stay_as_typed_and_patterns_become_lists():
    config = load(
        "trust_gpu_indices: no\nutilization_scale: 1\nrules:\n"
        "- &base {match: {account: 007, queue: [a*, b], labels: {app: x}}, team: no}\n"
        "- {<<: *base, team: 1.10}\n"
    )
    match = config.rules[1].match
    assert (match.account, match.queue, match.labels) == (["007"], ["a*", "b"], {"app": ["x"]})
    assert [rule.team for rule in config.rules] == ["no", "1.10"]
    assert (config.trust_gpu_indices, config.utilization_scale) == (False, 1)


def test_a_site_can_say_which_variant_its_bare_name_means():
    catalog = load("gpus: [{name: H100 PCIe, driver_names: [h100]}]").catalog()
    assert catalog.find("h100").name == "H100 PCIe"


def test_gpus_are_added_and_corrected():
    catalog = load(
        "gpus:\n- {name: H100 SXM, power_w: 500}\n"
        "- {name: X1, driver_names: [Acme X1], peak_tflops: {bf16: 90}}\n"
    ).catalog()
    capped = catalog.find("NVIDIA H100 80GB HBM3")
    assert (capped.power_w, capped.peak_tflops["bf16"]) == (500, 989.4)
    assert catalog.find("acme_x1").peak_tflops == {"bf16": 90}


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ("rate: 1\ntimezon: UTC", 2, "Did you mean 'timezone'?"),
        ("rules:\n- kind: dev\n  match:\n    qeue: a", 4, "Did you mean 'queue'?"),
        ("rules:\n- kind: dev\n- kind: trian", 3, "Did you mean 'train'?"),
        ("rules:\n- kind: dev\n- match: {user: a}", 3, "sets nothing"),
        ("rules:\n- kind: dev\n  match:\n    user:", 4, "no pattern"),
        ("\ntimezone: Europe/Berln", 2, "Did you mean 'Europe/Berlin'?"),
        ("gpus:\n- name: X\n  peak_tflops:\n    bf61: 3", 4, "'bf16'"),
        ("rate: 1\npower:\n  near_idle: 0.9", 2, "above working"),
        ("rate: 2,50", 1, "'2,50' is not a number"),
        ("rate: true", 1, "not a number"),
        ("rate: inf", 1, "finite"),
        ("rate: -1", 1, "greater than or equal to 0"),
        ("currency: $", 1, "ISO 4217"),
        ("rate: 1\nrate: 2", 2, "already set on line 1"),
        ("rate: 1\nrules: *-dev", 2, "not valid YAML"),
        ("- a", 1, "is not keys and values"),
        ("a: &a [*a]", 1, "expands"),
    ],
)
def test_errors_name_the_line_and_the_cure(text, line, words):
    with pytest.raises(InputError) as raised:
        load(text)
    assert raised.value.line == line
    assert words in str(raised.value)


def test_an_alias_bomb_is_refused():
    levels = "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(12))
    with pytest.raises(InputError, match="expands"):
        load("a0: &a0 x\n" + levels)


def test_the_nearest_file_is_used(monkeypatch):
    assert load_config(None).location.file is None
    places = ["etc", "xdg-config/gpuledger", ".", "named"]
    for rate, folder in enumerate(places):
        path = write(f"{folder}/gpuledger.yaml", f"rate: {rate}")
        if folder == "named":
            monkeypatch.setenv("GPULEDGER_CONFIG", str(path))
        found = load_config(None)
        assert (found.rate, found.location.file) == (rate, path.absolute())


def test_a_broken_link_is_not_passed_over_for_another_file():
    write("etc/gpuledger.yaml", "rate: 1")
    Path("gpuledger.yaml").symlink_to("gone.yaml")
    with pytest.raises(InputError, match="cannot be read"):
        load_config(None)


def test_a_report_with_no_configuration_file_loads_nothing_that_checks_one():
    jobs = write("jobs.csv", "job_id,gpus,start,end", "1,8,2026-03-02T00:00Z,2026-03-02T10:00Z")
    code = (
        "import sys; from gpuledger import cli\n"
        f"try: cli.run(['report', '{jobs}', '--rate', '2'])\n"
        "finally: print({'pydantic', 'yaml', 'httpx', 'kubernetes', 'tenacity'} & {*sys.modules})"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert done.stdout.endswith("set()\n")


def places(kind, place="{}"):
    """Each section under this type, with YAML that puts a value in its place."""
    if isinstance(kind, type) and issubclass(kind, Section):
        yield kind, place
        for one in fields(kind):
            yield from places(one.type, place.replace("{}", f"{{{one.name}: {{}}}}"))
    else:
        inner = {list: "[{}]", dict: "{a: {}}"}.get(get_origin(kind), "{}")
        for argument in get_args(kind):
            yield from places(argument, place.replace("{}", inner))


def test_a_section_is_checked_in_every_place_that_it_has():
    found = list(places(Config))
    assert sum(kind is Secret for kind, _ in found) > 5
    for kind, place in found:
        value, cause = ("s3cret", "one place") if kind is Secret else ("{zz: 1}", "no such key")
        with pytest.raises(ValidationError) as caught:
            Config.model_validate(yaml.safe_load(place.replace("{}", value)))
        assert any(cause in error["msg"] for error in caught.value.errors()), place
