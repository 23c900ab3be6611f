import logging
import shutil
import socket
import ssl
import subprocess

import pytest
from aiosmtpd.smtp import AuthResult

from gpuledger.config import Config
from gpuledger.notify import Message, send
from tests.inboxes import mail_server, webhook_server
from tests.rigs.rig import require

ODD = '<b>"x"</b> \x1b[31m @channel <!here> <@U1> x@everyone'


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr("gpuledger.retrying.WAITS_S", (0, 0))


def hook(monkeypatch, port, **notify):
    monkeypatch.setenv("HOOK", f"json://127.0.0.1:{port}/s3cret")
    return Config.model_validate({"notify": {"channels": {"ops": {"env": "HOOK"}}, **notify}})


def test_mail_arrives_on_the_third_try_and_names_stay_text():
    with mail_server() as inbox:
        inbox.refuse_next = 2
        config = Config.model_validate({"notify": {"mail": inbox.server}})
        title = "job =?utf-8?q?x?= é\r\nBcc: other@example.org"
        result = send(config, ["o'neil+gpu@example.org"], Message(title, f"{ODD}\nline two"))
    assert (result.delivered, result.error) == (True, None)
    [(recipients, mail)] = inbox.received
    assert recipients == ["o'neil+gpu@example.org"]
    assert mail["Subject"] == r"job =?utf-8?q?x?= é\r\nBcc: other@example.org"
    assert mail["Bcc"] is None
    assert mail.get_content_type() == "text/plain"
    assert mail.get_content().splitlines() == [ODD.replace("\x1b", r"\x1b"), "line two"]


def test_only_the_address_that_failed_is_tried_again():
    with mail_server() as inbox:
        inbox.refused = {"b@example.org"}
        config = Config.model_validate({"notify": {"mail": inbox.server}})
        result = send(config, ["a@example.org", "b@example.org"], Message("t", "b"))
    assert [recipients for recipients, _ in inbox.received] == [["a@example.org"]]
    assert (result.delivered, result.error) == (True, "b@example.org: the mail server answered 451")


def test_mail_is_not_sent_in_the_clear_unless_that_is_asked_for():
    with mail_server() as inbox:
        config = Config.model_validate({"notify": {"mail": inbox.server | {"tls": "starttls"}}})
        result = send(config, ["a@example.org"], Message("t", "b"), retry=False)
    assert result.error == "a@example.org: the mail server offers no STARTTLS"
    assert inbox.received == []


@pytest.mark.filterwarnings("ignore:Session.login_data", "ignore:Requiring AUTH")
@pytest.mark.parametrize("tls", ["starttls", "implicit"])
def test_a_password_goes_only_to_a_server_whose_certificate_is_trusted(monkeypatch, tls):
    require(shutil.which("openssl"), "openssl is not installed")
    make = "openssl req -x509 -newkey ed25519 -nodes -keyout key -out cert -subj /CN=test -addext"
    subprocess.run([*make.split(), "subjectAltName=IP:127.0.0.1"], check=True, capture_output=True)
    context, passwords = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), []
    context.load_cert_chain("cert", "key")

    def check(server, session, envelope, mechanism, given):
        passwords.append(given.password)
        return AuthResult(success=given.password == b"right", handled=False)

    def error(password):
        monkeypatch.setenv("PASSWORD", password)
        server = inbox.server | {"tls": tls, "user": "gpus", "password": {"env": "PASSWORD"}}
        config = Config.model_validate({"notify": {"mail": server}})
        return send(config, ["a@example.org"], Message("t", "b"), retry=False).error

    secure = {"tls_context" if tls == "starttls" else "ssl_context": context}
    with mail_server(
        authenticator=check, auth_required=True, auth_require_tls=False, **secure
    ) as inbox:
        assert error("right") == "a@example.org: the server's certificate is not trusted"
        assert passwords == []
        monkeypatch.setenv("SSL_CERT_FILE", "cert")
        assert error("wrong") == "a@example.org: the mail server answered 535"
        assert error("right") is None
    assert len(inbox.received) == 1


def test_a_webhook_arrives_and_mentions_nobody(monkeypatch):
    with webhook_server() as inbox:
        inbox.refuse_next = 1
        assert send(hook(monkeypatch, inbox.port), ["ops"], Message("@here", ODD)).delivered
    [posted] = inbox.received
    assert posted["title"] == "@\u200bhere"
    assert posted["message"] == (
        '<b>"x"</b> \\x1b[31m @\u200bchannel <\u200b!here> <@\u200bU1> x@\u200beveryone'
    )


def test_slack_gets_markup_escaped(monkeypatch):
    from apprise.plugins.slack import NotifySlack

    with webhook_server() as inbox:
        monkeypatch.setattr(NotifySlack, "webhook_url", f"http://127.0.0.1:{inbox.port}")
        config = hook(monkeypatch, inbox.port)
        monkeypatch.setenv("HOOK", "slack://T0000/B0000/abcdef")
        assert send(config, ["ops"], Message("<a|b>", "<http://x|y> *z* & <!here>")).delivered
    [posted] = inbox.received
    assert posted["mrkdwn"] is False
    assert posted["attachments"][0]["title"] == "&lt;a|b&gt;"
    assert posted["attachments"][0]["text"] == "&lt;http://x|y&gt; *z* &amp; &lt;\u200b!here&gt;"


def test_three_tries_are_all_and_the_secret_reaches_no_log(monkeypatch, caplog):
    caplog.set_level(logging.DEBUG)
    with webhook_server() as inbox:
        inbox.refuse_next = 10
        result = send(hook(monkeypatch, inbox.port), ["ops"], Message("t", "b"))
    assert inbox.refuse_next == 7
    assert (result.delivered, result.error) == (False, "ops: the server answered HTTP 503")
    assert "s3cret" not in caplog.text


def test_a_silent_server_times_out(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        config = hook(monkeypatch, silent.getsockname()[1], timeout_s=0.1)
        result = send(config, ["ops"], Message("t", "b"), retry=False)
    assert result.error == "ops: the server did not answer in time"


@pytest.mark.parametrize(
    ("value", "cause"), [("", "is empty"), ("s3cret", "does not hold an Apprise URL")]
)
def test_an_unusable_secret_is_named_by_its_place(monkeypatch, value, cause):
    config = hook(monkeypatch, 0)
    monkeypatch.setenv("HOOK", value)
    assert send(config, ["ops"], Message("t", "b")).error == f"ops: the variable HOOK {cause}"


def test_no_address_is_no_delivery():
    result = send(Config(), [], Message("t", "b"))
    assert (result.delivered, result.error) == (False, "there is no address")
