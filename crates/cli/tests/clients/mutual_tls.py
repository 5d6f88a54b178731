"""Stands before a server, and lets through only those who show a certificate. It writes one, and prints its address.

The arguments are the server's address, and the protocol to agree on.
"""

import asyncio
import ssl
import subprocess
import sys
from urllib.parse import urlsplit

SERVER = urlsplit(sys.argv[1])


def certify(name, *options):
    command = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", f"/CN={name}"]
    subprocess.run(
        [*command, "-keyout", f"{name}.key", "-out", f"{name}.pem", *options], check=True, capture_output=True
    )


async def copy(reader, writer):
    while data := await reader.read(65536):
        writer.write(data)
    writer.close()


async def relay(reader, writer):
    onward_reader, onward_writer = await asyncio.open_connection(SERVER.hostname, SERVER.port)
    await asyncio.gather(copy(reader, onward_writer), copy(onward_reader, writer), return_exceptions=True)


async def main():
    certify("ca")
    extensions = ["-addext", "basicConstraints=CA:FALSE", "-addext", "subjectAltName=IP:127.0.0.1"]
    certify("own", "-CA", "ca.pem", "-CAkey", "ca.key", *extensions)

    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile="ca.pem")
    context.verify_mode = ssl.CERT_REQUIRED
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    context.load_cert_chain("own.pem", "own.key")
    context.set_alpn_protocols([sys.argv[2]])
    server = await asyncio.start_server(relay, "127.0.0.1", ssl=context)
    print(f"https://127.0.0.1:{server.sockets[0].getsockname()[1]}", flush=True)
    await server.serve_forever()


asyncio.run(main())
