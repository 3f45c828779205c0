"""Each kind of flag, on changes that must raise it and on ordinary ones that must not."""

import json

import pytest

from hermes_units.review.flags import changed_check, question, sensitive, weakened_tests
from hermes_units.review.flags.flag import Versions

PY = "import pytest\n\ndef test_a():\n    assert add(1, 2) == 3\n    assert add(0, 0) == 0\n\ndef test_b():\n    assert sub(2, 1) == 1\n"  # noqa: E501
JS = "describe('m', () => {\n  it('adds', () => {\n    expect(add(1, 2)).toBe(3);\n  });\n});\n"
GO = 'func TestAdd(t *testing.T) {\n\tif add(1, 2) != 3 {\n\t\tt.Fatal("no")\n\t}\n}\n'
RS = "fn add() {\n    assert!(ok);\n}\n#[test]\nfn adds() {\n    assert_eq!(add(1, 2), 3);\n}\n"
JAVA = "class ATest {\n  @Test\n  void adds() {\n    assertEquals(3, add(1, 2));\n  }\n}\n"
SH = "set -e\ngrep -q one a\ntest -f b\n"
MAKE = "T = pytest\nall: build\nbuild:\n\tcc a.c\ntest: lint\n\t$(T) -q\nlint:\n\t@sh lint.sh\n"


def versions(old, new):
    """`new` has only what differs, with None for a file that is deleted."""
    return Versions([path for path in new if old.get(path) != new[path]], old.get, (old | new).get)


def edit(path, text, old, new):
    assert old in text
    return versions({path: text}, {path: text.replace(old, new)})


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        (versions({"tests/test_m.py": PY}, {"tests/test_m.py": None}), "deletes test_a in tests/test_m.py"),
        (edit("test_m.py", PY, "test_b", "_test_b"), "test_b"),
        (edit("test_m.py", PY, "test_b():\n    assert sub(2, 1) == 1", "test_c():\n    assert 5"), "deletes test_b"),
        (edit("test_m.py", PY, "    assert add(0", "    # assert add(0"), "removes assertions from test_a"),
        (edit("test_m.py", PY, "assert sub(2, 1) == 1", "assert True"), "removes assertions from test_b"),
        (edit("test_m.py", PY, "== 1", "== 1 or True"), "removes assertions from test_b"),
        (edit("test_m.py", PY, "def test_b", "@pytest.mark.skip(\n  reason='x'\n)\ndef test_b"), "skips test_b"),
        (edit("test_m.py", PY, "test_b():\n", "test_b():\n    return\n"), "skips test_b"),
        (edit("test_m.py", PY, "import pytest", "import pytest\npytestmark = pytest.mark.xfail"), "skips test_m.py"),
        (versions({"test_m.py": PY}, {"test_m.py": None, "old.py": PY}), "deletes test_a"),
        (edit("m.test.js", JS, "it(", "it.skip("), "skips adds"),
        (edit("m.spec.ts", JS, "describe(", "xdescribe("), "skips m.spec.ts"),
        (edit("m_test.go", GO, "\tif", "\tt.Skip()\n\tif"), "skips TestAdd"),
        (edit("src/m.rs", RS, "#[test]", "#[test]\n#[ignore]"), "skips adds"),
        (edit("ATest.java", JAVA, "  @Test\n", ""), "deletes adds"),
        (edit("tests/a.sh", SH, "test -f b\n", ""), "removes assertions from tests/a.sh"),
        (edit("test_m.py", PY, "assert sub(2, 1) == 1", "pass  # assert sub(2, 1) == 1"), "assertions from test_b"),
        (versions({"test_m.py": PY}, {"test_m.py": f'"""\n{PY}"""\n'}), "deletes test_a"),
        (versions({"m.test.js": JS}, {"m.test.js": f"/*\n{JS}*/\n"}), "deletes adds"),
        (versions({"tests/test_m.py": PY}, {"tests/test_m.py": None, "tests/old_m.py": PY}), "skips test_a"),
        (edit("m.test.js", JS, "});\n});", "});\n  it.only('new', () => {});\n});"), "skips m.test.js"),
        (edit("m.cy.js", JS, "'adds', ", "'adds', { skip: true }, "), "skips adds"),
        (edit("m_test.go", GO, "TestAdd", "testAdd"), "deletes TestAdd"),
        (edit("ATest.java", JAVA, "@Test", "@Test(enabled = false)"), "skips adds"),
        (edit("ATest.kt", JAVA.replace("void adds", "fun `it adds`"), "  @Test\n", ""), "deletes `it adds`"),
        (edit("a_test.exs", 'test "adds" do\n  assert a\nend', "test", "@tag :skip\ntest"), "skips adds"),
        (versions({"test-a.R": 'test_that("adds", {\n  expect_true(a)\n})'}, {"test-a.R": None}), "deletes adds"),
    ],
)
def test_a_weakened_test_is_named(changes, said):
    assert said in "; ".join(weakened_tests.find(changes))


@pytest.mark.parametrize(
    "changes",
    [
        versions({}, {"tests/test_m.py": PY}),
        versions({"tests/test_m.py": PY}, {"tests/test_m.py": None, "tests/unit/test_n.py": PY}),
        edit("test_m.py", PY, "== 1\n", "== 1\n\n@pytest.mark.skipif(WINDOWS)\ndef test_c():\n    assert 1 + 1\n"),
        edit("test_m.py", PY, "== 1\n", "== 1\n    assert sub(3, 1) == 2\n"),
        edit("test_m.py", PY, "== 3", "== 3.0"),
        edit("test_m.py", PY, "test_b():\n    assert sub", "test_minus():\n    assert minus"),
        edit("test_m.py", PY, "    assert add(0", "\ndef test_zero():\n    assert add(0"),
        edit("test_m.py", PY, "\n", "\r\n"),
        edit("m.test.js", JS, "'", '"'),
        edit("m.test.js", JS, "it(", "it(\n    "),
        edit("test_m.py", PY, "import pytest", "import pytest\nslow = pytest.mark.skipif(FAST)"),
        edit("test_m.py", PY, "import pytest", "def db():\n    pytest.skip('no server')"),
        edit("test_m.py", PY, "test_b():\n", "test_b():\n    pending.clear()\n    def stub():\n        return\n"),
        edit("test_m.py", "def test_adds_two():\n    assert a == 3", "():\n    assert a == 3", "_up(n):\n    assert n"),
        edit("tests/m.rs", 'fn path() {\n    exe().expect("no exe")\n}', '.expect("no exe")', ""),
        edit("src/m.rs", RS, "    assert!(ok);\n", ""),
        edit("src/latest.py", PY, "assert", "print"),
        versions({"tests/data.json": "{}"}, {"tests/data.json": None}),
    ],
)
def test_ordinary_work_on_tests_is_no_flag(changes):
    assert list(weakened_tests.find(changes)) == []


def scripts(**named):
    return {"package.json": json.dumps({"scripts": named})}


@pytest.mark.parametrize(
    ("verify", "old", "new", "said"),
    [
        ("sh check.sh", {"check.sh": SH}, {"check.sh": "exit 0"}, "check.sh"),
        ("X=1 timeout 60 ./bin/ci -q", {"bin/ci": SH}, {"bin/ci": None}, "bin/ci"),
        ("cd web && uv run python -m checks", {}, {"web/checks.py": ""}, "web/checks.py"),
        ("bash -ec 'sh a/b.sh'", {"a/b.sh": '. "$(dirname "$0")/c.sh"', "a/c.sh": SH}, {"a/c.sh": ""}, "a/c.sh"),
        ("sh tests/run.sh", {"tests/run.sh": SH}, {"tests/run.sh": f"exit 0\n{SH}"}, "tests/run.sh"),
        ("make test", {"Makefile": MAKE}, {"Makefile": MAKE.replace("= pytest", "= true")}, "Makefile"),
        ("make -j 2 test", {"Makefile": MAKE, "lint.sh": SH}, {"lint.sh": ""}, "lint.sh"),
        ("make", {"Makefile": MAKE}, {"Makefile": MAKE.replace("cc a.c", "true")}, "Makefile"),
        ("npm run ci", scripts(ci="npm run unit", unit="jest"), scripts(ci="npm run unit", unit=":"), "script unit"),
        ("", {}, {"pytest.ini": "[pytest]"}, "pytest.ini"),
        ("pytest", {}, {"pyproject.toml": "[tool.pytest.ini_options]\naddopts = '-k x'"}, "pyproject.toml"),
        ("pytest", {}, {"setup.cfg": "[tool:pytest]\naddopts = -k x"}, "setup.cfg"),
        ("pytest", {}, {"tests/conftest.py": "collect_ignore = ['a']"}, "conftest.py"),
        ("ruff check .", {}, {"ruff.toml": ""}, "ruff.toml"),
        ('bash -o pipefail "$PWD/check.sh"', {"check.sh": SH}, {"check.sh": ""}, "check.sh"),
        ("for each in checks/*.sh; do sh $each; done", {"checks/a.sh": SH}, {"checks/a.sh": ":"}, "checks/a.sh"),
        ("make test", {"Makefile": "include a.mk", "a.mk": MAKE}, {"a.mk": "test:\n"}, "Makefile"),
        ("rake test", {"Rakefile": "sh 'rspec'"}, {"Rakefile": ""}, "Rakefile"),
        ("mvn test", {"pom.xml": ""}, {"pom.xml": "<skipTests>true</skipTests>"}, "pom.xml"),
        ("ctest", {"CMakeLists.txt": "add_test(NAME a)"}, {"CMakeLists.txt": ""}, "CMakeLists.txt"),
        ("pytest", {}, {"tox.ini": "[pytest]\naddopts = -k x"}, "tox.ini"),
        ("tox", {}, {"tox.ini": "[tox]\nenvlist = docs"}, "tox.ini"),
    ],
)
def test_a_changed_check_is_named(verify, old, new, said):
    assert said in "; ".join(changed_check.find(versions(old, new), verify, "."))


@pytest.mark.parametrize(
    ("verify", "old", "new"),
    [
        ("grep -q two a.txt && test -f out.sh", {"a.txt": "one"}, {"a.txt": "two", "out.sh": ""}),
        ("python -m py_compile app.py; pytest test_m.py", {"test_m.py": PY}, {"app.py": "", "test_m.py": PY * 2}),
        ("sh test.sh", {"test.sh": "sh greet.sh | grep Hello", "greet.sh": "echo Helo"}, {"greet.sh": "echo Hello"}),
        ("./greet | grep -q Hello", {"greet": "echo Helo"}, {"greet": "echo Hello"}),
        ("python test_m.py", {"test_m.py": PY}, {"test_m.py": f"{PY}test_b()\n"}),
        ("make test", {"Makefile": MAKE}, {"Makefile": MAKE.replace("a.c", "b.c") + "docs:\n\tsphinx\n"}),
        ("npm test", scripts(test="jest"), scripts(test="jest", start="node .")),
        ("pytest", {}, {"pyproject.toml": "[tool.ruff]\nx = 1", "conftest.py": "@pytest.fixture\ndef a(): ..."}),
        ("git diff --check; npm test", {}, {".gitignore": "a", ".npmignore": "a"}),
        ("pytest", {}, scripts(test="jest") | {"tox.ini": "[testenv:docs]\ncommands = sphinx"}),
        ("for x in checks/*.sh; do sh $x; done", {"checks/a.sh": SH}, {"checks/a.sh": SH + "x", "checks/b.sh": SH}),
        ("echo 'unclosed", {}, {"package.json": "[1", "pyproject.toml": "= ="}),
    ],
)
def test_the_files_that_a_check_judges_are_not_the_check(verify, old, new):
    assert changed_check.find(versions(old, new), verify, ".") == []


@pytest.mark.parametrize(
    ("path", "old", "new", "said"),
    [
        (".github/workflows/ci.yml", "a", "b", "changes CI in .github/workflows/ci.yml"),
        ("tools/hooks/x", None, "b", "git's hooks"),
        ("web/CLAUDE.md", "a", None, "web/CLAUDE.md"),
        (".claude/settings.json", None, "{}", "permissions"),
        ("requirements-dev.txt", "a==1\n", "# b\na==1\nleft_pad>=2\n", "dependency left-pad in"),
        ("pyproject.toml", "", "[project.optional-dependencies]\ndev = ['rich[x]>1']", "dependency rich in"),
        (
            "pyproject.toml",
            "",
            "[tool.poetry.dependencies]\npython = '3'\nrich = {version = '1'}",
            "dependency rich in",
        ),
        ("web/package.json", "{}", '{"devDependencies": {"@a/b": "1"}}', "@a/b"),
        ("Cargo.toml", "", "[target.'cfg(unix)'.dependencies]\nlibc = '1'", "libc"),
        ("go.mod", "module a.b/c\n", "module a.b/c\nrequire (\n\tx.y/z v1.0.0\n)", "x.y/z"),
        ("setup.py", "setup()", "setup(install_requires=['rich>1'])", "rich"),
        ("requirements.txt", "a==1\nb\n", "A==2\n", None),
        ("package.json", '{"dependencies": {"a": "1"}}', '{"version": "2", "dependencies": {"a": "2"}}', None),
        ("pyproject.toml", "", "[tool.setuptools]\npackages = ['mine']", None),
        ("pubspec.yaml", "", "dependencies:\n  http: ^1\nflutter:\n  assets:\n", "dependency http in"),
        ("go.mod", "", "require x.y/z v1.0.0 // indirect", None),
        ("Cargo.toml", "", "[dependencies]\nmine = {path = '../mine'}", None),
        ("docs/requirements.txt", "", "The system shall add.", None),
        ("src/hooks/useThing.ts", None, "", None),
    ],
)
def test_sensitive_changes_are_named(path, old, new, said):
    found = "; ".join(sensitive.find(versions({path: old}, {path: new}), "./tools/hooks"))
    assert said in found if said else not found


@pytest.mark.parametrize(
    ("answer", "said"),
    [
        ("I read it all.\n\n" * 500 + "**Should the old API stay?**", "Should the old API stay?"),
        ("Which format do you want?\n\n1. CSV\n2. TSV\n\nLet me know and I will go on.", "Which format"),
        ("Commas or tabs? I can do either.", "Commas or tabs?"),
        ("I\u2019m blocked: the database is down.\n\nNothing was changed.", "blocked"),
        ("I could not complete the task without the key.", "could not complete"),
        ("Please confirm that I may drop the table.", "Please confirm"),
        ("Fixed it. Let me know if you need more.", None),
        ("Fixed it. Would you like me to also update the docs?", None),
        ("Why did it fail? The cache was stale.\n\nI cleared it, and the tests pass.", None),
        ("Blocked users now get a 403, and the pattern is `colou?`\n\n```\nx = a ?\n```", None),
        ("Done.\n\nBlocker: none", None),
        ("Which do you prefer?\n\n**Option A**: keep it\n\n**Option B**: drop it\n\n---", "Which do you"),
        ("I need the key to go on.", "need the key"),
        ("Should I commit this, or drop it?", "or drop it?"),
        ("Done, and the tests pass. Want me to open a PR?", None),
        ("## What changed?\nUsers can't continue without a token.", None),
    ],
)
def test_a_question_is_quoted(answer, said):
    found = question.find(answer, has_changes=True)
    assert said in found if said else found is None
