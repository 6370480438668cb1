"""Plain GET requests to a server, away from the client's connections and event loop. No proxy, and no redirect."""

import http.client
import time
from collections.abc import Iterator, Mapping
from urllib.parse import urlsplit

MAX_PAGE_MIB = 16
_CHUNK_BYTES = 1 << 15


class NoPage(Exception):
    """The message says why, and quotes nothing that the server sent."""

    def __init__(self, why: str, answered: bool = False) -> None:
        super().__init__(why)
        self.answered = answered


def page_chunks(url: str, headers: Mapping[str, str], timeout_s: float) -> Iterator[bytes]:
    parts, deadline, left = urlsplit(url), time.monotonic() + timeout_s, MAX_PAGE_MIB << 20
    kind = http.client.HTTPSConnection if parts.scheme == "https" else http.client.HTTPConnection
    connection = kind(parts.netloc, timeout=timeout_s)
    try:
        connection.request("GET", parts.path, headers=dict(headers))
        with connection.getresponse() as response:
            if response.status != 200:
                raise NoPage(f"status {response.status}", answered=True)
            while chunk := response.read1(_CHUNK_BYTES):
                if (left := left - len(chunk)) < 0:
                    raise NoPage(f"a page past the limit of {MAX_PAGE_MIB} MiB")
                if time.monotonic() > deadline:
                    raise TimeoutError
                yield chunk
            if response.length:
                raise NoPage("a page that was cut short")
    except TimeoutError:
        raise NoPage(f"no whole answer within {timeout_s:g} s") from None
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise NoPage(f"no answer ({type(error).__name__})") from None
    finally:
        connection.close()
