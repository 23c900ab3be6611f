"""Recall and precision of each kind of finding, on generated clusters read from their files.

python benchmarks/findings_accuracy.py [FIRST_SEED [SEEDS]]
"""

import sys
import tempfile
from collections import Counter
from pathlib import Path

from findings_clusters import generate

from gpuledger.config import Config
from gpuledger.config.findings import KINDS
from gpuledger.findings.finder import ask
from gpuledger.ingest.files import Inputs, open_inputs
from gpuledger.ledger.question import Question


def named(findings):
    """Each finding's kind, with the node, job or cluster that it blames."""
    return {(one.kind, one.node or one.job_id or one.cluster) for one in findings}


def trial(seed):
    """What was planted, and what was found with the default thresholds."""
    planted, found = set(), set()
    with tempfile.TemporaryDirectory() as folder:
        for site in generate(Path(folder), seed):
            inputs = Inputs([site.folder], covers=site.covers)
            with open_inputs(inputs, Config(rate=2, timezone="UTC")) as book:
                found |= named(ask(book, Question())[0].findings)
            planted |= site.planted
    return planted, found


def main(first_seed=1000, seeds=40):
    right, missed, wrong = Counter(), Counter(), Counter()
    for seed in range(first_seed, first_seed + seeds):
        planted, found = trial(seed)
        right.update(kind for kind, _ in planted & found)
        missed.update(kind for kind, _ in planted - found)
        wrong.update(kind for kind, _ in found - planted)
        print(f"seed {seed}: missed {planted - found}, wrong {found - planted}", file=sys.stderr)
    print("| kind | planted | missed | false | recall | precision |\n|---|--:|--:|--:|--:|--:|")
    for kind in KINDS:
        hits, planted = right[kind], right[kind] + missed[kind]
        shares = f"{hits / planted:.1%} | {hits / max(hits + wrong[kind], 1):.1%}"
        print(f"| `{kind}` | {planted} | {missed[kind]} | {wrong[kind]} | {shares} |")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
