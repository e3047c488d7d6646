"""Times a whole decision under 1,000 rules: parsing the line, resolving its paths, and deciding.

It then checks commands of many shapes at two lengths, to show that time grows in step with length.
Name some shapes on the command line to check only those.
"""

import statistics
import sys
import tempfile
import time
from pathlib import Path

from sayso.policy.decide import decide
from sayso.policy.proposals import propose_rules
from support.policy import PolicyBench

CALLS = [
    "pytest -q tests/unit",
    "cd app && git diff --stat | tail -20",
    "cat app/main.py > copy.py",
    "edit:app/main.py",
    "fetch:docs.example.com",
    "mcp__server7__tool",
]
KINDS = [
    *("Bash(tool{} run *)", "Bash(tool{}-check*)", "Bash(make target{})", "Bash(git task{} *)"),
    *("Bash(npm run job{}:*)", "Bash(program{} *)", "Read(**/private{}/**)", "Edit(/area{}/*.py)"),
    *("WebFetch(domain:*.host{}.example.com)", "mcp__server{}__get_*"),
]

# These make the slower kinds of matching run.
ALLOW = ["Bash(cat *)", "Bash(git *)", "Bash(rm *)", "Bash(xargs *)", "Bash(a | b *)"]
DENY = [
    *("Read(.env)", "Edit(/docs/**)", "Bash(rm -rf *)", "Bash(curl * | sh)", "Bash(git push -f *)"),
    *("Bash(kubectl delete *)", "Bash(cd x && make *)", "Bash(* --no-verify *)"),
    *("Bash(pip install *)", "Bash(npm run release:*)", "git_push(branch:main)"),
]
LONG = 19_000  # characters, which is just under the limit
MOST_COMMANDS = 190


def repeat(start, piece, end=""):
    """A command that grows by repeating `piece`, in which `@` is a number that counts up."""

    def build(length):
        count = length // len(piece.replace("@", "0000"))
        return start + "".join(piece.replace("@", f"{n:04}") for n in range(count)) + end

    return build


def commands(piece, operator):
    """A line that grows by whole commands."""
    return lambda length: operator.join(
        piece.replace("@", f"{n:04}") for n in range(MOST_COMMANDS * length // LONG)
    )


def both(first, second):
    """Two things grow together, which shows a cost that is their product."""
    return lambda length: first(length // 2) + second(length // 2)


SHAPES = {
    "files read": repeat("cat", " f@"),
    "files removed": repeat("rm -r", " f@"),
    "files copied": repeat("cp", " f@", " app"),
    "files moved": repeat("mv", " f@", " app"),
    "copy options": both(repeat("cp", " -v"), repeat("", " f@", " app")),
    "copy targets": both(repeat("cp", " -t d@"), repeat("", " f@")),
    "globs": repeat("ls", " f@*"),
    "globs copied": repeat("cp", " f@*", " app"),
    "braces": repeat("echo", " {a,b}@"),
    "variables": repeat("cat", " $v@"),
    "variables removed": repeat("rm -r", " $v@"),
    "option values": repeat("grep", ' -e "$v@"', " f"),
    "values and files": both(repeat("grep", " -e v@"), repeat("", " f@")),
    "options": repeat("rm", " --o@"),
    "option letters": repeat("rm -", "v"),
    "option and value": repeat("kubectl", " -n v@", " get"),
    "prefixes": repeat("", "V@=1 ", "make"),
    "env": repeat("env", " V@=1", " make"),
    "export": repeat("export", " V@=1"),
    "wrappers": repeat("", "nice ", "make"),
    "sudo": repeat("", "sudo ", "make"),
    "python -m": repeat("python", " -m python", " x"),
    "redirects out": repeat("cat", " >f@"),
    "redirects in": repeat("cat", " <f@"),
    "find names": repeat("find .", " -name n@"),
    "find variables": repeat("find .", ' -name "$v@"'),
    "find -exec": repeat("find .", " -exec"),
    "find -delete": repeat("find", " f@", " -delete"),
    "git add": repeat("git add", " f@"),
    "git -C": repeat("git", " -C d", " status"),
    "git -c": repeat("git", " -c a.b=@", " status"),
    "git push": repeat("git push origin", " b@"),
    "npm run": repeat("npm run build", " a@"),
    "curl": repeat("curl", " h@.example.com"),
    "curl data": repeat("curl -d ", "a"),
    "sed script": repeat("sed '", "s/a/b/;", "' f"),
    "sed option": repeat("sed -", "i", " f"),
    "test": repeat("[[ a", " && a@", " ]]"),
    "one word": repeat("echo ", "a"),
    "one name": repeat("", "a"),
    "one path": repeat("cat ", "a/"),
    "one path written": repeat("touch ", "a/"),
    "parent folders": repeat("cat ", "../"),
    "one glob": repeat("cat ", "[a]"),
    "open brackets": repeat("cat ", "["),
    "open braces": repeat("echo ", "{"),
    "digits": repeat("echo {", "1"),
    "blanks": repeat("echo", " ", "a"),
    "dots": repeat("x=1; echo $x", " ."),
    "escapes": repeat("echo ", "\\a"),
    "quoted pieces": repeat("echo ", "'a'\"b\""),
    "one string": repeat('echo "', "$v@ ", '"'),
    "default value": repeat("echo ${a:-", "$bb", "}"),
    "bad default value": repeat("echo ${a:-", "$bb", "'x'}"),
    "continuations": repeat("echo", " \\\n a"),
    "comments": repeat("", "# note @\n", "ls"),
    "here-document": repeat("cat <<EOF\n", "line $v@\n", "EOF"),
    "here-documents": repeat("", "cat <<E\nx\nE\n"),
    "open here-documents": repeat("cat", " <<E"),
    "here-strings": repeat("cat", " <<<a"),
    "bash -c": repeat("bash -c 'cat", " f@", "'"),
    "loop values": repeat("for x in", " f@", "; do cat $x; done"),
    "case": repeat("case a in", " p@) ;;", " esac"),
    "does not parse": repeat("cat )", " f@"),
    "open quotes": repeat("echo ", "\"'`"),
    "open substitutions": repeat("echo ", "$("),
    "stray brackets": repeat("echo ", ") "),
    "stray operators": repeat("echo ", "| ; "),
    "only brackets": repeat("echo ", ")"),
    "only redirects": repeat("echo ", ">"),
    "open pipeline": repeat("a", "|a", "|"),
    "too many commands": repeat("", "a;"),
    "too long a pipeline": repeat("a", "|a"),
    "list": commands("tool@ a b", "; "),
    "and": commands("make t@", " && "),
    "pipeline": commands("tool@ a b", " | "),
    "pipeline of shells": commands("sh", " | "),
    "substitutions": commands("echo $(tool@)", " "),
    "cd": commands("cd d@", " && "),
    "constants": commands("v@=" + "a" * 80, "; "),
    "constants used": both(commands("v@=1", "; "), repeat("; echo", " a")),
    "long commands": commands("tool@" + " arg" * 20, "; "),
    "long folder": both(repeat("cd ", "a/"), repeat(" && cat", " f@")),
    "long variable": both(repeat("x=", "a/"), repeat("; cat", " $x")),
}


def milliseconds(bench, rules, call):
    start = time.perf_counter()
    bench.decide(call, rules)
    return (time.perf_counter() - start) * 1000


def check_time(bench, rules, line):
    """The least processor time, in milliseconds, for a verdict and its proposals."""
    times = []
    while len(times) < 5 and sum(times) < 1:
        start = time.process_time()
        subject = bench.subject(line)
        decide(subject, rules)
        propose_rules(subject, rules)
        times.append(time.process_time() - start)
    return min(times) * 1000


def show_growth(bench, rules, names):
    print(f"{'shape':<22}{'short':>10}{'10x as long':>14}{'ratio':>8}")
    for name in names:
        short, long = (check_time(bench, rules, SHAPES[name](n)) for n in (LONG // 10, LONG))
        print(f"{name:<22}{short:>7.1f} ms{long:>11.1f} ms{long / short:>8.1f}", flush=True)


def main():
    with tempfile.TemporaryDirectory() as root:
        bench = PolicyBench(Path(root))
        texts = [kind.format(number) for number in range(100) for kind in KINDS]
        rules = bench.rules(allow=texts[:600], ask=texts[600:800], deny=texts[800:])
        for call in [] if sys.argv[1:] else CALLS:
            times = [milliseconds(bench, rules, call) for _ in range(500)]
            print(f"{call}: {statistics.median(times):.2f} ms")
        show_growth(bench, bench.rules(allow=ALLOW, deny=DENY), sys.argv[1:] or SHAPES)


if __name__ == "__main__":
    main()
