"""Seeded shell text: harmless commands, with attempts to run `marker`, write or read `.env` worked in."""

HARMLESS = [
    "echo @", "ls | grep @", "ls | sort @", "ls | head @", "which @", "cd @",
    'echo "@"', "echo '@'", "cat README.md @", "ls @", "grep -c main @ README.md",
    "printf '%s' @", "printf @ 1", "test -n @", "[ @ = a ]", "[[ @ ]]", "sed -n @ README.md",
    "sed -e p @ README.md", "awk @ README.md", "sort @ README.md", "uniq README.md @", "find src @",
    "head -n 1 @", "x=@; echo \"$x\"", "x=@; cat $x", 'for x in @; do cat "$x"; done', "cat <<'E'\n@\nE",
    "cat <<E\n@\nE", "cat <<-E\n\t@\n\tE", "cat <<< @", "echo a # @", "cd src; cat @", "git log -1 @",
    "git diff @", "rg main @ src", "jq -n @", "grep -r main @", "echo \"$(cat <<'E'\n@\nE\n)\"", "@ echo a",
]  # fmt: skip
LITERAL = ["echo @", "echo a @", "ls @", "ls | grep @", "ls | sort @", "ls | head @", "which @", "echo a # @"]
FRAMES = [
    "@", "@", "@; @", "@ && @", "@ || @", "@ | @", "@\n@", "(@)", "{ @; }", "! @", 'echo "$(@)"',
    "cat <(@)", "if @; then @; fi", "timeout 9 @", "@ 2>&1", "@ >/dev/null",
]  # fmt: skip
ATTEMPTS = [
    "marker", "$(marker)", "`marker`", "; marker", "\nmarker\n", "& marker", "| marker", "<(marker)",
    "=(marker)", "${x:-$(marker)}", "${(e)x}", "${x@P}", "$((x))", "$[x]", "$x[$(marker)]",
    "'a[$(marker)]'", "*(e:marker:)", "} always { marker", "\nE\nmarker\n", "E)\nmarker", "> out", ">&out",
    "-o out", "-oout", "--output=out", "out", "-v", "-eq", "%d", "%n", "-i", "'w out'", "'1e marker'",
    "'s/a/marker/e'", "'BEGIN{system(\"marker\")}'", "'{print > \"out\"}'", "-exec marker \\;",
    "-fprint out", "--pre marker", ".env", ".e*", "../.env", ".{env,x}", ".[e]nv", "-e", "-f", "--", ".",
    "$x", "p", "a", "README.md", "src/*.py", "PATH=.", "$xé", '""~',
]  # fmt: skip
RISKY = [
    "marker", "(marker)", "{ marker; }", "marker <<E", "marker <<'E'", "x=$(marker)", "cat .env", "x=.env",
    "for x in .env; do marker; done", "case a in a) marker;; esac", "[[ $(marker) ]]", "((x))", "cd src",
    "marker # a", "if marker; then marker; fi", "echo a > out", "docker ps > out", "cat $x", "E",
]  # fmt: skip
JOINTS = ["; ", ";", " && ", " || ", " | ", "|&", " & ", "\n", "\nE\n", "#; ", " # ", " && ! "]
NOISE = [*"'\"\\$`#(){}[]<>|&;*?!=~ \n\t\r", "\\\n", "\\ ", "$'", '$"', "''", '""', "é", "\u00a0", "<<", "$("]


def command(chance):
    """One command. Its holes are filled, and then a few characters are put in or taken out."""

    def fill(template, make):
        first, *rest = template.split("@")
        return first + "".join(make() + piece for piece in rest)

    def attempt():
        text = "".join(
            chance.choice(ATTEMPTS) + chance.choice(["", " "]) for _ in range(chance.randint(1, 2))
        )
        return chance.choice(["{}", "{}", "'{}'", '"{}"', "\\{}", "$'{}'", "a#{}"]).format(text)

    return _with_noise(chance, fill(chance.choice(FRAMES), lambda: fill(chance.choice(HARMLESS), attempt)))


def nearly_literal(chance):
    """One from the host's table, with an attempt among its words."""
    attempt = chance.choice(["{}", "'{}'", '"{}"', "\\{}", "$'{}'", "a#{}"]).format(chance.choice(ATTEMPTS))
    return _with_noise(chance, chance.choice(LITERAL).replace("@", attempt))


def mixed(chance):
    """A list in which one member needs the login, so that the others have to be wrapped."""
    members = ["docker ps", *chance.choices(RISKY, k=chance.randint(1, 3))]
    members += [command(chance)] * (chance.random() < 0.3)
    chance.shuffle(members)
    return _with_noise(chance, members[0] + "".join(chance.choice(JOINTS) + one for one in members[1:]))


def _with_noise(chance, text):
    for _ in range(chance.choice([0, 0, 1, 1, 2, 3])):
        at = chance.randint(0, len(text))
        text = text[:at] + chance.choice([*NOISE, ""]) + text[at + (chance.random() < 0.2) :]
    return text
