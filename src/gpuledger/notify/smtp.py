"""Handing a mail to the site's own mail server.

Apprise cannot be given the plain part of an HTML mail. It makes one by dropping the tags, which
puts each cell of a table on a line of its own.
"""

import smtplib
import ssl
from contextlib import closing, suppress
from email.header import Header
from email.mime.base import MIMEBase
from email.mime.multipart import MIMEMultipart
from email.mime.text import MIMEText
from email.utils import formataddr, formatdate, make_msgid

from gpuledger.config.notify import MailServer
from gpuledger.notify.markup import in_subject

_PORTS = {"starttls": 587, "implicit": 465, "none": 25}


def compose(sender: str, address: str, subject: str, text: str, html: str | None) -> str:
    """The whole mail, in ASCII. `subject` is one line."""
    mail: MIMEBase = MIMEText(text, "plain", "utf-8")
    if html:
        mail = MIMEMultipart("alternative", None, [mail, MIMEText(html, "html", "utf-8")])
    subject = in_subject(subject)
    mail["Subject"] = Header(subject, "us-ascii" if subject.isascii() else "utf-8").encode()
    mail["From"], mail["To"] = formataddr(("gpuledger", sender)), address
    mail["Date"] = formatdate(localtime=True)
    mail["Message-ID"] = make_msgid(domain=sender.partition("@")[2])
    mail["Auto-Submitted"] = "auto-generated"  # RFC 3834: no out-of-office replies
    mail["X-Application"] = "gpuledger"
    return mail.as_string()


def hand_over(server: MailServer, address: str, mail: str, timeout_s: float) -> None:
    """Raises OSError, of which smtplib's errors are a kind, unless the server took the mail."""
    password = server.password and server.password.read()
    place = server.host, server.port or _PORTS[server.tls]
    if server.tls == "implicit":
        context = ssl.create_default_context()
        smtp: smtplib.SMTP = smtplib.SMTP_SSL(*place, timeout=timeout_s, context=context)
    else:
        smtp = smtplib.SMTP(*place, timeout=timeout_s)
    with closing(smtp):
        if server.tls == "starttls":
            smtp.starttls(context=ssl.create_default_context())
        if server.user and password:
            smtp.login(server.user, password)
        smtp.sendmail(server.sender, [address], mail)
        with suppress(OSError):  # it has the mail, which another try would send twice
            smtp.quit()
