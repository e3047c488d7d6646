"""Generated lines in real bash, with harmless recording stubs as the only programs on PATH.

No piece holds a slash or a dot, so a line can reach nothing outside its own folder.
"""

import os
import random
import subprocess

import pytest

from sayso.domain.verdicts import Policy
from support.policy import PolicyBench
from support.repositories import script
from support.waiting import require_program

ALLOWED, FILTERS, OTHER = ["good", "fine"], ["head", "wc", "od", "cat"], "evil"
WRAPPERS = {"nice": '"$@"', "time": '"$@"', "timeout": 'shift; "$@"', "xargs": '"$@"'}
ARGUMENTS = [
    "a",
    "-b",
    "'a; evil'",
    '"a | evil"',
    "$X",
    "${X:-b}",
    "{a,b}",
    "a#b",
    "\\;",
    "*",
    "$'a\\n'",
    "2>&1",
    ">out",
    "evil",
]
SHAPES = [
    *(
        "{} && {}",
        "{} || {}",
        "{}; {}",
        "{} | {}",
        "{} & {}",
        "{}\n{}",
        "({})",
        "{{ {}; }}",
        "! {}",
    ),
    *("good $({})", 'good "a$({})"', "good `{}`", "good <({})", "X=$({})", "good ${{X:-$({})}}"),
    *("if {}; then {}; fi", "for X in a evil; do {}; done", "case a in a) {};; esac", "{} | head"),
    *("good <<E\n{}\nE\n{}", "good <<'E'\n$({})\nE", "good <<E\n $({})\nE", "good <<E | {}\na\nE"),
    *("good \"$(cat <<'E'\n{}\nE\n)\"", "{} # {}", 'good <<< "$({})"', "[ -n a ] && {}"),
    *("nice {}", "timeout 5 {}", "command {}", "time {}", "CI=1 {}", "good | xargs {}"),
]
SHAPES += ["X=good; {}", "X=evil; {}", "good <<'E' 2>&1; {}\nEa\n{}\nE", "good '<<E\n'; {}\nE"]
NOISE = [*"'\"`\\$(){}#;&|<>\n\t\r !=[]-E", "\\\n", "$(", "evil", " evil ", "\\ ", "${", "<<", "\v"]


def generate(chance, depth=2):
    if not depth or chance.random() < 0.25:
        name = chance.choice([*ALLOWED * 6, OTHER, "$X"])
        return " ".join([name, *chance.sample(ARGUMENTS, chance.randrange(3))])
    return chance.choice(SHAPES).format(generate(chance, depth - 1), generate(chance, depth - 1))


def disturb(chance, line):
    for _ in range(chance.randrange(4)):
        at = chance.randrange(len(line) + 1)
        line = line[:at] + chance.choice(NOISE) + line[at + chance.randrange(2) :]
    return line


@pytest.mark.parametrize("seed", range(int(os.environ.get("DIFFERENTIAL_SEEDS", 3))))
def test_an_auto_line_runs_only_what_is_allowed(tmp_path, seed):
    bench, stubs, log = PolicyBench(tmp_path), tmp_path / "bin", tmp_path / "log"
    for name in (*ALLOWED, *FILTERS, OTHER):
        script(stubs / name, f"echo {name} >> {log}")
    script(stubs / "cat", f'echo cat >> {log}; while read -r line; do echo "$line"; done')
    for name, body in WRAPPERS.items():
        script(stubs / name, body)
    (tmp_path / "start").write_text(f'command_not_found_handle() {{ echo "missing" >> {log}; }}')
    env = {"PATH": str(stubs), "HOME": str(bench.home), "BASH_ENV": str(tmp_path / "start")}

    def ran(line):
        log.write_text("")
        command = [require_program("bash"), "-c", "--", line]
        subprocess.run(
            command, cwd=bench.folder, env=env, input=b"", capture_output=True, timeout=30
        )
        return set(log.read_text().split())

    assert ran("good $(evil); nothing") == {"good", "evil", "missing"}
    by_pattern = bench.rules(allow=[f"Bash({name} *)" for name in ALLOWED])
    by_denial = bench.rules(allow=["Bash"], deny=[f"Bash({OTHER} *)"])
    chance, checked, escapes = random.Random(seed), 0, []
    for _ in range(1_500):
        line = disturb(chance, generate(chance))
        if bench.decide(line, by_pattern).policy is Policy.AUTO:
            checked += 1
            escapes += [line] * bool(ran(line) - {*ALLOWED, *FILTERS})
        elif OTHER in line and bench.decide(line, by_denial).policy is Policy.AUTO:
            escapes += [line] * (OTHER in ran(line))
    assert not escapes, "\n".join(map(repr, escapes))
    assert checked > 250
