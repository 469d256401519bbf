"""The `snaffle` command of a staged runtime."""

import os
import runpy
import sys

if __name__ == "__main__":
    bundle = os.path.join(sys.prefix, "certificates.pem")
    if os.path.exists(bundle) and not any(map(os.path.exists, ("/etc/ssl/certs", "/etc/pki/tls"))):
        os.environ.setdefault("SSL_CERT_FILE", bundle)
    # Python cannot start here without the loader and libraries that this script names.
    sys.executable = os.path.join(sys.prefix, "libexec", "run-python")
    runpy.run_module("snaffle", run_name="__main__")
