"""Keeps the clouds' credential libraries away from this machine's accounts and from the network."""

import os
import socket

import pytest


@pytest.fixture
def cloudless(monkeypatch, tmp_path):
    """Give a function that sets variables, in an environment with no account and only loopback."""
    for name in list(os.environ):
        if name.upper().endswith("_PROXY") or name.startswith(
            ("AWS_", "AZURE_", "GOOGLE_", "GCLOUD_", "CLOUD_ML_", "ANTHROPIC_", "BOTO_")
        ):
            monkeypatch.delenv(name)

    def set_variables(**values):
        for name, value in values.items():
            monkeypatch.setenv(name, str(value))

    set_variables(AWS_EC2_METADATA_DISABLED="true", NO_GCE_CHECK="true")
    set_variables(HOME=tmp_path, CLOUDSDK_CONFIG=tmp_path, BOTO_CONFIG=tmp_path / "none")
    others, resolve = [], socket.getaddrinfo

    def loopback_only(host, *args, **kwargs):
        if host not in ("127.0.0.1", b"127.0.0.1"):
            others.append(host)
            raise OSError("Tests reach only loopback.")
        return resolve(host, *args, **kwargs)

    monkeypatch.setattr(socket, "getaddrinfo", loopback_only)
    yield set_variables
    assert not others
