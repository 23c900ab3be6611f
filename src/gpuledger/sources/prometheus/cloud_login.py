"""Signing in to Amazon's and Google's managed Prometheus, through their own libraries."""

import re
from collections.abc import Callable
from typing import Any
from urllib.parse import quote, urlencode

import httpx

from gpuledger.config.collect import AwsLogin, GoogleLogin, PrometheusSource
from gpuledger.errors import how_to_install
from gpuledger.sources.live import SourceError

Signer = Callable[[httpx.Request], httpx.Request]
Hide = Callable[[str], None]  # is told each secret that a request carries

# Whole hosts over TLS only, so that no look-alike is sent the machine's credentials.
_AMAZON = re.compile(
    r"https://(?:[\w-]+\.)?aps-workspaces(?:-fips)?\.([a-z0-9-]+)\."
    r"(?:(?:vpce\.)?amazonaws\.com(?:\.cn)?|api\.aws)/"
)
_GOOGLE = "https://monitoring.googleapis.com/"
_GOOGLE_SCOPES = ["https://www.googleapis.com/auth/monitoring.read"]


def login_of(source: PrometheusSource) -> AwsLogin | GoogleLogin | None:
    """The configured one, or that of the cloud whose address this is."""
    headers = map(str.lower, source.secret_headers)
    if source.aws or source.google or source.token or source.user or "authorization" in headers:
        return source.aws or source.google
    if _AMAZON.match(source.url):
        return AwsLogin()
    return GoogleLogin() if source.url.startswith(_GOOGLE) else None


def cloud_login(source: PrometheusSource, hide: Hide) -> Signer | None:
    """What signs each request; None for a server of no cloud. Both raise SourceError."""
    login = login_of(source)
    try:
        if isinstance(login, AwsLogin):
            return _amazon(login, source.url, hide)
        return _google(login, hide) if login else None
    except ImportError:
        extra = "aws" if isinstance(login, AwsLogin) else "google"
        cure = how_to_install(extra)
        raise SourceError("The library that signs in to it is not installed.", cure) from None


def refusal_cure(source: PrometheusSource) -> str:
    """For a server that refuses whoever asked."""
    match login_of(source):
        case AwsLogin():
            return "Check `aws.region` and this machine's clock, and allow aps:QueryMetrics."
        case GoogleLogin():
            return "Give the account the role roles/monitoring.viewer in that project."
    return "Check `token`, or `user` and `password`."


def _amazon(login: AwsLogin, url: str, hide: Hide) -> Signer:
    from botocore.auth import SigV4Auth
    from botocore.awsrequest import AWSRequest
    from botocore.credentials import SharedCredentialProvider
    from botocore.exceptions import BotoCoreError, ClientError
    from botocore.session import Session

    def no_credentials(error: Exception | None = None) -> SourceError:
        # The text of a parser's error may quote the file.
        cause = f"No AWS credentials can be had{f' ({type(error).__name__})' if error else ''}."
        return SourceError(cause, "Check `aws.credentials_file` and `aws.profile`, or the role.")

    if not (region := login.region or ((found := _AMAZON.match(url)) and found[1])):
        raise SourceError("The address names no AWS region.", "Give it as `aws.region`.")
    try:
        if path := login.credentials_file:
            credentials = SharedCredentialProvider(str(path), login.profile).load()
        else:
            credentials = Session(profile=login.profile).get_credentials()
    except (BotoCoreError, ClientError) as error:
        raise no_credentials(error) from None
    if credentials is None:
        raise no_credentials()

    def sign(request: httpx.Request) -> httpx.Request:
        try:
            current = credentials.get_frozen_credentials()  # a role's are renewed here
        except (BotoCoreError, ClientError) as error:
            raise no_credentials(error) from None
        if current.token:
            hide(current.token)
        # The signature is of the query with spaces as %20, where httpx writes +.
        query = urlencode(request.url.params.multi_items(), quote_via=quote)
        request.url = request.url.copy_with(query=query.encode() or None)
        signed = AWSRequest(request.method, str(request.url))
        SigV4Auth(current, "aps", region).add_auth(signed)
        request.headers.update(dict(signed.headers))
        return request

    return sign


def _google(login: GoogleLogin, hide: Hide) -> Signer:
    import google.auth
    from google.auth.exceptions import GoogleAuthError
    from google.auth.transport.requests import Request
    from google.oauth2.service_account import Credentials

    cure = "Check `google.credentials_file`, or the account that this machine runs as."
    credentials: Any
    try:
        if path := login.credentials_file:
            credentials = Credentials.from_service_account_file(path, scopes=_GOOGLE_SCOPES)
        else:
            credentials, _ = google.auth.default(_GOOGLE_SCOPES)
    except OSError as error:
        raise SourceError(f"{path} cannot be read: {error.strerror}.", cure) from None
    except (GoogleAuthError, ValueError, AttributeError):
        cause = (
            f"{path} is no service account's key."
            if path
            else "No default Google account was found."
        )
        raise SourceError(cause, cure) from None

    def sign(request: httpx.Request) -> httpx.Request:
        try:
            if not credentials.valid:
                credentials.refresh(Request())
        except GoogleAuthError as error:
            raise SourceError(f"Google gave no token: {str(error.args[0])[:200]}.", cure) from None
        hide(credentials.token)
        credentials.apply(request.headers)
        return request

    return sign
