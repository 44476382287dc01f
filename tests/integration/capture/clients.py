"""Each HTTP client, in each way that it can be read. Each posts JSON, and gives what its caller gets."""

import asyncio
import json
import ssl
from functools import partial

import aiohttp
import httpx
import httpx2
import requests
from botocore.awsrequest import AWSRequest
from botocore.httpsession import URLLib3Session

# Loading the system's certificates for each client would take most of the tests' time.
TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


def with_httpx(package, how, url, body):
    with package.Client(verify=TLS) as client:
        if how == "whole":
            response = client.post(url, json=body)
            return response.status_code, response.content
        with client.stream("POST", url, json=body) as response:
            pieces = response.iter_raw() if how == "raw" else response.iter_bytes(7)
            found = response.status_code, b"".join(pieces)
        assert response.elapsed
        return found


async def with_async_httpx(package, how, url, body):
    async with package.AsyncClient(verify=TLS) as client:
        if how == "whole":
            response = await client.post(url, json=body)
            return response.status_code, response.content
        async with client.stream("POST", url, json=body) as response:
            pieces = response.aiter_raw() if how == "raw" else response.aiter_bytes(7)
            found = response.status_code, b"".join([piece async for piece in pieces])
        assert response.elapsed
        return found


async def with_aiohttp(how, url, body):
    async with (
        aiohttp.ClientSession(auto_decompress=how != "raw") as session,
        session.post(url, json=body) as response,
    ):
        content = response.content
        assert isinstance(content, aiohttp.StreamReader)
        if how == "whole":
            return response.status, await response.read()
        if how == "chunks":
            return response.status, b"".join([data async for data, _ in content.iter_chunks()])
        pieces = {"lines": content, "sized": content.iter_chunked(7), "raw": content.iter_any()}[how]
        return response.status, b"".join([piece async for piece in pieces])


def with_requests(how, url, body):
    with requests.post(url, json=body, stream=how != "whole") as response:
        read = {
            "whole": lambda: response.content,
            "lines": lambda: b"\n".join(response.iter_lines()),
            "raw": lambda: b"".join(iter(partial(response.raw.read, 7), b"")),
        }
        return response.status_code, read[how]()


def with_botocore(how, url, body):
    request = AWSRequest("POST", url, data=json.dumps(body).encode(), stream_output=how != "whole")
    session = URLLib3Session()
    try:
        response = session.send(request.prepare())
        return response.status_code, response.content
    finally:
        session.close()


def run(work, *arguments):
    return asyncio.run(work(*arguments))


CLIENTS = {
    **{
        f"{package.__name__}-{kind}-{how}": partial(*send, package, how)
        for package in (httpx, httpx2)
        for kind, send in (("sync", [with_httpx]), ("async", [run, with_async_httpx]))
        for how in ("whole", "sized", "raw")
    },
    **{
        f"aiohttp-{how}": partial(run, with_aiohttp, how)
        for how in ("whole", "lines", "sized", "chunks", "raw")
    },
    **{f"requests-{how}": partial(with_requests, how) for how in ("whole", "lines", "raw")},
    **{f"botocore-{how}": partial(with_botocore, how) for how in ("whole", "streamed")},
}
