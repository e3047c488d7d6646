"""The diff between two versions of one file."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sayso.tools.fs.diffs import file_diff
from sayso.tools.fs.line_matching import matching_lines


def text(lines):
    return "".join(f"{line}\n" for line in lines)


def applied(diff, old):
    """Applies a unified diff, and checks its line numbers and context on the way."""
    new, position = [], 0
    for line in diff.split("\n")[2:]:
        if hunk := re.fullmatch(r"@@ -(\d+)(,\d+)? \+(\d+)(,\d+)? @@", line):
            start = int(hunk[1]) - (hunk[2] != ",0")
            new += old[position:start]
            position = start
            assert len(new) == int(hunk[3]) - (hunk[4] != ",0")
            continue
        if line[0] != "+":
            assert old[position] == line[1:]
            position += 1
        if line[0] != "-":
            new.append(line[1:])
    return new + old[position:]


LINES = st.lists(st.sampled_from([*"aaabbc", "", *map(str, range(12))]), max_size=60)


@given(LINES, LINES, LINES, LINES)
def test_a_diff_turns_the_old_version_into_the_new(first, second, shared, last):
    old, new = first + shared + last, second + shared
    assert applied(file_diff("a", text(old), text(new)), old) == new


def test_a_new_function_is_one_block_although_its_lines_occur_elsewhere():
    old = [line for n in range(9) for line in (f"def f{n}():", "    pass", "")]
    new = ["import os", *old[:12], "def extra():", "    pass", "", *old[12:]]
    assert file_diff("a", text(old), text(new)).split("\n")[2:] == [
        *("@@ -1,3 +1,4 @@", "+import os", " def f0():", "     pass", " "),
        *("@@ -10,6 +11,9 @@", " def f3():", "     pass", " "),
        *("+def extra():", "+    pass", "+", " def f4():", "     pass", " "),
    ]


def test_a_replacement_in_a_repetitive_file_shows_only_the_replaced_lines():
    old = "- name: web\n  replicas: 1\n  port: 80\n" * 10_000
    lines = file_diff("a", old, old.replace("replicas: 1", "replicas: 2")).split("\n")[3:]
    changed = [line for line in lines if line[0] != " "]
    assert changed == ["-  replicas: 1", "+  replicas: 2"] * 10_000


def test_a_line_that_moves_past_repeated_ones_is_the_only_change():
    lines = file_diff("a", "top\n" + "row\n" * 500, "row\n" * 500 + "top\n").split("\n")[2:]
    assert [line for line in lines if line[0] in "+-"] == ["-top", "+top"]


@pytest.mark.parametrize(
    ("old_line", "new_line"),
    [
        (lambda n: n % 2, lambda n: n % 3),
        (lambda n: n % 150, lambda n: "x" if n % 2 else n % 150),
        (lambda n: n, lambda n: 3_999 - n),
        (lambda n: n, lambda n: -n - 1),
    ],
)
def test_the_work_for_each_line_is_bounded(old_line, new_line):
    class Counting(list):
        reads = 0

        def __getitem__(self, index):
            self.reads += 1
            return super().__getitem__(index)

    old, new = (Counting(str(line(n)) for n in range(4_000)) for line in (old_line, new_line))
    matching_lines(old, new)
    assert 0 < old.reads + new.reads < 30 * 4_000
