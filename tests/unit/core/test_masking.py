"""Secrets and briefs, in every form in which they could leave."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hermes_units.core.masking import Masker, mask_request, unmask
from hermes_units.core.secrets import find_secrets
from hermes_units.core.text import printable, shorten

SECRET = "sk-live-1234567890abcdef"
MASKER = Masker(find_secrets({"API_KEY": SECRET}))


@pytest.mark.parametrize(
    "name", ["API_KEYID", "TOKENVALUE", "PASSWORDHASH", "SECRETSAUCE", "apikey", "MY_PASSWD2", "DEPLOY_KEYS"]
)
def test_a_documented_word_anywhere_in_the_name_makes_a_secret(name):
    assert find_secrets({name: "hunter222"}) == {"hunter222": name}


@pytest.mark.parametrize(
    "inside", ["\x1b[01;31m\x1b[K", "\x1b(B\x1b[m", "\x1b[m\x0f", "\x1b]8;;http://x\x07", "\u200b"]
)
def test_what_a_terminal_does_not_show_does_not_hide_a_secret(inside):
    assert printable(MASKER.text(f"key = {SECRET[:3]}{inside}{SECRET[3:]}.")) == "key = [masked:API_KEY]."


def test_colours_stay_where_there_is_no_secret():
    assert MASKER.text("\x1b[31mred\x1b[m") == "\x1b[31mred\x1b[m"


def test_a_secret_that_was_quoted_or_cut_is_masked():
    awkward = 'pa"ss\\w\xf6rd-1'
    masker = Masker(find_secrets({"PASSWORD": awkward, "DB": "mysql://me:p%40ss-word@db/x"}))
    assert masker.text(f"{json.dumps(awkward)} {awkward!r}") == "\"[masked:PASSWORD]\" '[masked:PASSWORD]'"
    assert masker.text("login with p@ss-word") == "login with [masked:DB/part]"
    assert MASKER.text(shorten(f"curl -H {SECRET}", 26)) == "curl -H [masked:API_KEY]..."


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("git clone https://bob:hunter2@example.org/x", "git clone https://bob:[masked:password]@example.org/x"),
        ("redis://:a@b@cache:6379", "redis://:[masked:password]@cache:6379"),
        ('{"url":"http://host:80","to":"a@b.c"}', None),
        ("http://host:8080/a@b ssh://git@host:22", None),
    ],
)
def test_a_password_in_any_url_is_masked(text, shown):
    assert Masker({}).text(text) == (shown or text)


def test_a_password_that_is_a_plain_word_is_stored_only_where_it_is_not_the_password():
    env = {"DATABASE_URL": "postgres://postgres:postgres@db/app"}
    request = ["psql", "-U", "postgres", "/var/lib/postgres", "PGPASSWORD=postgres", "pg://u:postgres@other"]
    stored = mask_request(request, find_secrets(env))
    assert stored == [*request[:4], "PGPASSWORD=[masked:DATABASE_URL/part]", "pg://u:[masked:DATABASE_URL/part]@other"]
    assert unmask(stored, env) == request
    rotated = unmask(stored, {"DATABASE_URL": "postgres://postgres:n3w-one@db/app"})
    assert rotated == [*request[:4], "PGPASSWORD=n3w-one", "pg://u:n3w-one@other"]


def test_a_line_of_a_key_comes_back_and_a_missing_variable_is_named():
    env = {"SSH_KEY": "first-line-0\nsecond-line-1\n"}
    stored = mask_request("echo second-line-1", find_secrets(env))
    assert (stored, unmask(stored, env)) == ("echo [masked:SSH_KEY/line2]", "echo second-line-1")
    with pytest.raises(KeyError, match="SSH_KEY"):
        unmask(stored, {})


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(st.text("ab ", min_size=20, max_size=30), min_size=1, max_size=8), st.text("ab ", max_size=5))
def test_no_line_of_a_brief_gets_through(lines, around):
    masker = Masker({}, {"\n".join(lines): "[brief]"})
    for line in (line.strip() for line in lines if len(line.strip()) >= 24):
        assert line not in masker.text(f"{around}{line}{around}")


def test_lines_of_a_long_brief_that_start_alike_are_told_apart():
    lines = [f"this is one of many lines of a brief, number {number}" for number in range(50_000)]
    masker = Masker({}, {"\n".join(lines): "[brief]"})
    assert masker.text(f"<{lines[7]}> <{lines[49_999]}> {lines[0][:30]}") == f"<[brief]> <[brief]> {lines[0][:30]}"


@pytest.mark.parametrize("start", ["[masked:", "password"])
def test_a_long_repeat_of_what_we_look_for_takes_linear_time(start):
    brief = start * 500_000
    assert unmask(mask_request(brief, {"postgres": "DB_PASSWORD"}), {}) == brief
