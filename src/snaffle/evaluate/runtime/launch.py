"""The `snaffle` command of a staged runtime."""

import os
import runpy
import sys

if __name__ == "__main__":
    # Behind the relay, a provider is to be asked exactly as it is at its own address.
    provider, _, url = os.environ.pop("SNAFFLE_RELAY", "").partition(" ")
    if provider:
        from msgspec.structs import replace

        from snaffle.models.providers import built_in

        if provider in built_in():
            built_in()[provider] = replace(built_in()[provider], base_url=url)
    bundle = os.path.join(sys.prefix, "certificates.pem")
    if os.path.exists(bundle) and not any(map(os.path.exists, ("/etc/ssl/certs", "/etc/pki/tls"))):
        os.environ.setdefault("SSL_CERT_FILE", bundle)
    # Python cannot start here without the loader and libraries that this script names.
    sys.executable = os.path.join(sys.prefix, "libexec", "run-python")
    runpy.run_module("snaffle", run_name="__main__")
