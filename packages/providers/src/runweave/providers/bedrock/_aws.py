"""AWS's usual region and credentials, and the signing of requests. botocore does the work."""

import os
import re
import threading
from importlib.util import find_spec
from typing import Any

from runweave.model import InvalidRequest


def find_region(given: str | None, name: str, url: str | None, profile: str | None) -> str | None:
    """Return the region that is given, in an ARN or the address, or else AWS's usual one."""
    named = re.match(r"arn:[\w-]+:\w+:([\w-]+):", str(name)) or re.search(
        r"bedrock-runtime(?:-fips)?\.([a-z0-9-]+)\.", str(url)
    )
    region = given or (named and named[1]) or os.environ.get("AWS_REGION")
    region = region or os.environ.get("AWS_DEFAULT_REGION") or _configured_region(profile)
    if region and not re.fullmatch(r"[a-z0-9-]+", str(region)):
        raise InvalidRequest("region is a name such as 'us-east-1'.")
    return region or None


def _configured_region(profile: str | None) -> Any:
    if not find_spec("botocore"):
        return None
    from botocore.exceptions import BotoCoreError
    from botocore.session import Session

    try:
        return Session(profile=profile).get_config_variable("region")
    except BotoCoreError as error:
        raise InvalidRequest(
            f"AWS's settings cannot be read: {error}. Check the profile."
        ) from None


class Signer:
    """Signs requests with the credentials that botocore finds, which it renews as they expire."""

    def __init__(self, region: str, profile: str | None) -> None:
        if not find_spec("botocore"):
            raise InvalidRequest(
                "Using AWS's credentials needs botocore. Install runweave-providers[bedrock], or "
                "pass a Bedrock key as api_key=."
            )
        self._region, self._profile = region, profile
        self._credentials: Any = None
        self._finding = threading.Lock()

    def __deepcopy__(self, memo: object) -> "Signer":
        return self

    def sign(self, url: str, body: bytes) -> dict[str, str]:
        """Return the headers that sign a POST. This may read files and wait for the network."""
        from botocore.auth import SigV4Auth
        from botocore.awsrequest import AWSRequest

        request = AWSRequest("POST", url, data=body)
        SigV4Auth(self._current(), "bedrock", self._region).add_auth(request)
        return {name.lower(): value for name, value in request.headers.items()}

    def _current(self) -> Any:
        from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError
        from botocore.session import Session

        try:
            with self._finding:
                if self._credentials is None:
                    self._credentials = Session(profile=self._profile).get_credentials()
            if self._credentials is None:
                raise NoCredentialsError
            return self._credentials.get_frozen_credentials()
        except (BotoCoreError, ClientError) as error:
            raise InvalidRequest(
                f"There are no usable AWS credentials ({type(error).__name__}). Set AWS_PROFILE or "
                "AWS_ACCESS_KEY_ID, sign in again, or pass a Bedrock key as api_key=."
            ) from error
