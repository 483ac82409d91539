"""Makes a throwaway TLS certificate and an ES256 token with the openssl command."""

import base64
import json
import subprocess
import time
from pathlib import Path


def openssl(folder: Path, arguments: str, stdin: bytes = b"") -> bytes:
    command = ["openssl", *arguments.split()]
    return subprocess.run(command, cwd=folder, input=stdin, capture_output=True, check=True).stdout


def encode(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).decode().rstrip("=")


def plain_signature(der: bytes) -> bytes:
    """A JWT has the two numbers at 32 bytes each, where openssl writes a DER sequence of them."""
    end_of_r = 4 + der[3]
    return b"".join(number[-32:].rjust(32, b"\0") for number in (der[4:end_of_r], der[end_of_r + 2 :]))


def make(folder: Path) -> dict[str, str]:
    """Returns the environment for a server and the driver."""
    for key in ("tls.key", "jwt.key"):
        openssl(folder, f"genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-256 -out {key}")
    extensions = "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE"
    openssl(folder, f"req -x509 -key tls.key -out tls.crt -days 1 -subj /CN=bench {extensions}")

    point = openssl(folder, "pkey -in jwt.key -pubout -outform DER")[-64:]
    header = {"alg": "ES256", "kid": "bench"}
    public = header | {"kty": "EC", "crv": "P-256", "use": "sig", "x": encode(point[:32]), "y": encode(point[32:])}
    claims = {"iss": "bench", "aud": "bench", "sub": "driver", "exp": int(time.time()) + 86_400}
    signed = ".".join(encode(json.dumps(part).encode()) for part in (header, claims))
    signature = plain_signature(openssl(folder, "dgst -sha256 -sign jwt.key", signed.encode()))
    return {
        "BENCH_TLS_CERT": str(folder / "tls.crt"),
        "BENCH_TLS_KEY": str(folder / "tls.key"),
        "BENCH_JWT_KEY": json.dumps({"keys": [public]}),
        "BENCH_TOKEN": f"{signed}.{encode(signature)}",
    }
