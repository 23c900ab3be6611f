"""Writes the named pages of docs/reference, or all of them.

python -m scripts.reference [NAME...]
"""

import sys

from scripts.reference import NAMES, path_of, text_of

for name in sys.argv[1:] or NAMES:
    path_of(name).write_text(text_of(name), encoding="utf-8")
