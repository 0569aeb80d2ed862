"""Summaries, JUnit XML and messages. Every server is the test's own, on loopback, or a mock."""

import json
import socket
import ssl
import subprocess
import sys
from dataclasses import replace
from functools import reduce
from operator import getitem
from xml.etree import ElementTree

import pytest
import requests
from apprise import NotifyBase
from apprise.plugins.slack import NotifySlack
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from gate.config.site import Notification
from gate.core.enums import CauseKind, Verdict
from gate.core.records import Cause, ComparedTest, Result, VariantResult
from gate.core.rundir import RunFolder
from gate.report.notify import publish
from gate.report.summary import Summary, junit, markdown, printable, summarise_run
from tests.support.inboxes import Mailbox, inbox
from tests.support.past import score

ODD = "a|b *c* `d` [e](f) <b>g</b> <!channel> <at>h</at> @all"
CAUSE = Cause(
    CauseKind.CRASH, "the candidate crashed twice", "n2", (f"``` {ODD}", "\x1b[31mred\x00\udcff")
)
SLOW = VariantResult(
    "BF16", Verdict.REGRESSION, 0.9, (0.88, 0.92), score(1500, 680, 2), score(1350, 612, 2), 0.03
)
RESULT = Result(
    *("run-1", "llama", "mi355x", "7", ("n1", "n2"), Verdict.REGRESSION, CAUSE),
    variants=(SLOW, VariantResult("FP8", Verdict.REGRESSION, summary="It crashed.", cause=CAUSE)),
    summary="BF16 is 10.0% slower.",
    notes=("This is a scaled-down run.",),
    warnings=("n2 was flaky",),
    waivers={"transport": "the switch is being replaced"},
)
TITLE = "REGRESSION: llama FP8 crashes (and 1 more red variant) on mi355x"
FACTS = (
    *("BF16 is 10.0% slower.", "-10.0% (-12.0 to -8.0)", "1,350.0 tok/s/GPU", "crash on n2"),
    *("n2 was flaky", "the switch is being replaced", "scaled-down", "run-1"),
)


@pytest.fixture(autouse=True)
def only_loopback(monkeypatch):
    look_up = socket.getaddrinfo

    def look_up_loopback(host, *arguments, **keywords):
        assert host == "127.0.0.1"
        return look_up(host, *arguments, **keywords)

    monkeypatch.setattr(socket, "getaddrinfo", look_up_loopback)
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.delenv("GITHUB_STEP_SUMMARY", raising=False)


@pytest.fixture
def send(tmp_path):
    def send(*urls, result=RESULT, when=()):
        notifications = [Notification(url, when=when) for url in urls]
        folders = [RunFolder(tmp_path)]
        return list(publish(summarise_run(result), folders, notifications=notifications))

    return send


def parse_markdown(text):
    return MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(text)


def test_the_summary_has_every_fact_and_keeps_log_lines_in_their_fence():
    tokens = parse_markdown(markdown(summarise_run(RESULT)))
    shown = " ".join(child.content for token in tokens for child in token.children or ())
    assert all(fact in shown for fact in (TITLE, *FACTS))
    (fence,) = (token for token in tokens if token.type == "fence")
    assert fence.content == f"``` {ODD}\nred\ufffd\ufffd\n"


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.text("a1 \n\\`*_[]()<>|~#&;!-+=.:\x00", min_size=1) | st.just(ODD))
def test_any_name_stays_text_in_markdown(name):
    def shape(text):
        result = replace(RESULT, summary=text, notes=(text,), variants=(replace(SLOW, name=text),))
        return parse_markdown(markdown(summarise_run(result)))

    name = f"{name}x"
    tokens = shape(name)
    assert [token.type for token in tokens] == [token.type for token in shape("plain")]
    texts = ["".join(child.content for child in token.children or ()) for token in tokens]
    assert texts.count(printable(name).strip().replace("@", "@\u200b")) == 3


@settings(derandomize=True, deadline=None, max_examples=100)
@given(st.text(st.characters(exclude_categories=())))
def test_junit_is_valid_whatever_the_logs_hold(text):
    variant = VariantResult(
        text, Verdict.REGRESSION, summary=text, cause=Cause("x", text, None, (text,))
    )
    result = replace(RESULT, workload=text, variants=(variant,), warnings=(text,))
    assert ElementTree.fromstring(junit(summarise_run(result))).get("failures") == "1"


def test_junit_counts_variants_tests_runs_without_a_verdict_and_skipped_legs():
    tests = (ComparedTest("a", "newly_failing"), ComparedTest("b", "passing"))
    suite = replace(RESULT, variants=(VariantResult("tests", Verdict.REGRESSION, tests=tests),))
    passed = replace(RESULT, verdict=Verdict.ERROR, variants=(replace(SLOW, verdict=Verdict.PASS),))
    summary = Summary("weekly", Verdict.REGRESSION, "", (suite, passed), True, skipped=("later",))
    root = ElementTree.fromstring(junit(summary))
    counts = [root.get(count) for count in ("tests", "failures", "errors", "skipped")]
    assert counts == ["6", "2", "1", "1"]
    assert (
        ElementTree.fromstring(junit(Summary("weekly", "error", "Running."))).get("errors") == "1"
    )


def test_files_are_written_and_the_step_summary_is_added_to(tmp_path, monkeypatch):
    step = tmp_path / "step.md"
    step.write_text("earlier\n")
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(step))
    file = tmp_path / "new" / "summary.md"
    (warning,) = publish(summarise_run(RESULT), [], file, junit_file=step / "impossible.xml")
    assert "impossible.xml is not written" in warning
    assert step.read_text() == "earlier\n" + file.read_text()


@pytest.mark.filterwarnings("ignore:Unverified HTTPS")
def test_teams_gets_a_card_that_mentions_nobody(send, tmp_path):
    pem = tmp_path / "server.pem"
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    subprocess.run([*request.split(), "-keyout", pem, "-out", pem], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(pem)
    with inbox(tls=tls) as teams:
        assert send(f"workflows://{teams.address}/workflow/signature?verify=no") == []
    (message,) = teams.received
    card = message["attachments"][0]["content"]
    title, body = (block["text"] for block in card["body"])
    assert title == TITLE
    assert "entities" not in card["msteams"]
    assert all(fact in body.replace("\\", "") for fact in FACTS)
    assert r"\[e\](f) &lt;b&gt;" in body


def test_slack_gets_plain_text_that_calls_no_channel(send, monkeypatch):
    with inbox() as slack:
        monkeypatch.setattr(NotifySlack, "webhook_url", f"http://{slack.address}")
        assert send("slack://T0000/B0000/abcdef") == []
    (message,) = slack.received
    text = message["attachments"][0]["text"]
    assert message["mrkdwn"] is False
    assert all(fact in text for fact in FACTS)
    assert "&lt;!channel&gt;" in text
    assert "@all" not in text


def test_mattermost_gets_escaped_markdown(send):
    with inbox() as mattermost:
        assert send(f"mmost://{mattermost.address}/token") == []
    (message,) = mattermost.received
    assert r"\[e\](f)" in message["text"]
    assert "@all" not in message["text"]


def test_mail_has_a_table_and_escaped_log_lines(send):
    with inbox(Mailbox) as mailbox:
        assert send(f"mailto://{mailbox.address}?from=gate@site.test&to=team@site.test") == []
    (message,) = mailbox.received
    page = message.get_body(("html",)).get_content()
    assert message["Subject"] == TITLE
    assert all(fact in page for fact in FACTS)
    assert "<td>BF16</td>" in page
    assert "&lt;b&gt;g" in page


DISCORD = f"discord://{'1' * 18}/{'t' * 64}"
TELEGRAM = "tgram://123456789:abcdefg_hijklmnop/100"
SLACK = "slack://T0000/B0000/abcdef"
TEAMS = "workflows://127.0.0.1/workflow/signature"
# With the path to the text in what is posted, and the service's limit for it.
SERVICES = [
    (DISCORD, ["content"], 2000),
    (f"{DISCORD}?overflow=truncate", ["content"], 2000),
    (f"{DISCORD}?format=markdown", ["embeds", 0, "description"], 4096),
    ("gchat://space/key/token", ["text"], 4096),
    (TELEGRAM, ["text"], 4096),
    (f"{TELEGRAM}?format=markdown&mdv=2", ["text"], 4096),
    (f"{SLACK}?blocks=yes", ["attachments", 0, "blocks", 1, "text", "text"], 3000),
    ("mmost://127.0.0.1/token", ["text"], 4000),
    (f"pover://{'u' * 30}@{'t' * 30}", ["message"], 1024),
    (TEAMS, ["attachments", 0, "content", "body", 1, "text"], 28_000),
]
# Each of these grows when it is escaped or encoded.
LONG = replace(RESULT, warnings=("a <b> & *c* :x: \\ 1.5 \U0001f525\U0001f525 \u4e2d " * 9,) * 60)


@pytest.fixture
def posted(monkeypatch):
    """What Apprise's plugins post, caught before it reaches any socket."""
    payloads = []

    def request(session, method, url, data, **options):
        payloads.append(data if isinstance(data, dict) else json.loads(data))
        response = requests.Response()
        response.status_code, response._content = 200, b"ok"
        return response

    monkeypatch.setattr(requests.Session, "request", request)
    monkeypatch.setattr(NotifyBase, "throttle", lambda *arguments, **options: None)
    return payloads


@pytest.mark.parametrize(("url", "path", "limit"), SERVICES)
def test_a_long_message_fits_and_keeps_its_verdict_and_its_run(send, posted, url, path, limit):
    assert send(url, result=LONG) == []
    (payload,) = posted
    text = reduce(getitem, path, payload)
    assert limit / 4 < len(text.encode()) <= limit
    assert len(json.dumps(payload)) < 28_000
    assert "REGRESSION" in json.dumps(payload)
    assert RESULT.summary in text.replace("\\", "")
    assert text.replace("\\", "").strip().endswith("left out; see gate report run-1")


@pytest.mark.parametrize("url", [DISCORD, TELEGRAM, TEAMS])
def test_a_message_that_fits_is_whole(send, posted, url):
    send(url)
    text = json.dumps(posted).replace("\\", "")
    assert all(fact in text for fact in FACTS)
    assert "left out" not in text


def test_a_long_chat_message_is_cut_and_says_so(send, posted):
    send(SLACK, result=replace(RESULT, warnings=("x" * 100,) * 1000))
    text = posted[0]["attachments"][0]["text"]
    assert len(text) < 13_000
    assert text.startswith(RESULT.summary)
    assert "left out" in text


def test_a_schedule_is_cut_between_the_rows_of_its_table(posted):
    legs = tuple(replace(RESULT, workload=f"leg-{number}") for number in range(200))
    summary = Summary("weekly", Verdict.REGRESSION, "All are slower.", legs, is_schedule=True)
    assert list(publish(summary, [], notifications=[Notification(DISCORD)])) == []
    *_, last_row, _, end = posted[0]["content"].splitlines()
    assert last_row.endswith(f"regression; {RESULT.summary}")
    assert end == "The rest is left out; see gate report"


def test_a_text_message_gives_up_a_long_title_for_the_run(send, posted):
    sms = f"twilio://AC{'a' * 32}:{'b' * 32}@15550000001/15550000002"
    send(sms, result=replace(LONG, workload="w" * 150))
    (payload,) = posted
    assert len(payload["Body"]) <= 160
    assert payload["Body"].startswith("REGRESSION")
    assert payload["Body"].endswith("gate report run-1")


@pytest.mark.parametrize("mode", ["split", "upstream"])
def test_the_overflow_in_a_url_is_respected(send, posted, mode):
    send(f"{DISCORD}?overflow={mode}", result=replace(RESULT, warnings=("a few words",) * 200))
    texts = [payload["content"] for payload in posted]
    assert "".join(texts).count("words") == 200
    assert (max(map(len, texts)) <= 2000) == (len(texts) > 1) == (mode == "split")


def test_mail_is_never_cut(send):
    with inbox(Mailbox) as mailbox:
        url = f"mailto://{mailbox.address}?from=gate@site.test&to=team@site.test"
        send(url, result=replace(RESULT, warnings=("x" * 100,) * 1000))
    assert mailbox.received[0].get_body(("html",)).get_content().count("x" * 100) == 1000


def test_the_step_summary_stays_within_its_limit_and_the_file_is_whole(tmp_path, monkeypatch):
    step, file = tmp_path / "step.md", tmp_path / "summary.md"
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(step))
    monkeypatch.setattr("gate.report.notify._LONGEST_STEP_SUMMARY", 5000)
    assert list(publish(summarise_run(LONG), [], file)) == []
    assert 4900 < step.stat().st_size <= 5000 < file.stat().st_size
    assert step.read_text().endswith("gate report run-1\n\n")


def test_only_the_message_that_failed_is_sent_again(send, tmp_path):
    with inbox() as up, inbox() as down:
        urls = [f"json://{server.address}/s3cret" for server in (down, up)]
        down.status = 500
        (warning,) = send(*urls)
        assert warning.startswith("notification 1 is not sent")
        assert "s3cret" not in warning
        down.status = 200
        assert send(*urls) == send(*urls) == []
    assert (len(down.received), len(up.received)) == (1, 1)
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {
        "told-1": "",
        "told-2": "",
    }


def test_when_selects_verdicts(send):
    with inbox() as hook:
        send(f"json://{hook.address}", when=("error",))
        assert hook.received == []
        send(f"json://{hook.address}", when=("error", "regression"))
    assert len(hook.received) == 1


def test_apprise_is_not_imported_with_nothing_to_send():
    code = "import sys, gate.report.notify; sys.exit('apprise' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.slurm
def test_attach_notifies_once_of_a_run_whose_submitter_left(space):
    space.workload()
    with inbox() as hook:
        space.site(notifications=[{"url_env": "HOOK"}])
        space.env["HOOK"] = f"json://{hook.address}/s3cret"
        space.run("--detach", "--candidate", "env:STEP_MS=1500")
        first = space.gate("attach", "--report-only", "--junit", "junit.xml")
        second = space.gate("attach")
    assert (first.status, second.status) == (0, 1)
    titles = [message["title"] for message in hook.received]
    assert titles == ["REGRESSION: scripted is 33.3% slower on local"]
    assert ElementTree.parse(space.root / "junit.xml").getroot().get("failures") == "1"
    stored = [file for file in space.last.path.rglob("*") if file.is_file()]
    assert not any(b"s3cret" in file.read_bytes() for file in stored)


def test_an_error_before_any_job_is_notified_unless_it_is_a_trial(space):
    space.workload()
    with inbox() as hook:
        notifications = [{"url": f"json://{hook.address}"}, {"url_env": "UNSET_HOOK"}]
        space.site(clusters={"far": {"slurm_conf": "gone.conf"}}, notifications=notifications)
        assert space.gate("run", "scripted", "--cluster", "far", "--no-notify").status == 3
        assert (space.gate("attach").status, hook.received) == (3, [])
        done = space.gate("run", "scripted", "--cluster", "far", "--json")
    assert (done.status, done.json["cause"]["kind"]) == (3, "cluster")
    assert "warning: notification 2 is not sent: UNSET_HOOK is not set" in done.stderr
    (message,) = hook.received
    assert "gone.conf" in message["message"]
