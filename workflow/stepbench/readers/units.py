"""What the words around a printed number say of its unit."""

import re

SECONDS = {"min": 60, "s": 1, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}

_TIME_UNIT = (
    r"(?:(?P<us>[uµμ]s|microseconds?)|(?P<ms>ms|msecs?|milliseconds?)|(?P<s>s|secs?|seconds?)"
    r"|(?P<min>mins?|minutes?)|(?P<ns>ns|nanoseconds?))"
)
# In `ips: 120 ms/step: 8` the unit belongs to the next number.
_TIME_AFTER = re.compile(rf"(?i)\s*\(?{_TIME_UNIT}(?:/[a-z]+)?\b(?!/|\)?\s*[:=]|\s+\d)")
_RATE_AFTER = re.compile(r"(?i)\s*\(?([a-z]+ ?(/ ?|per )(s|sec|second)|[fist]ps|hz)\b(?!\)?\s*[:=])")
_WORDS = re.compile(
    r"(?P<rate>(/|per) ?(s|secs?|second)\b|\b([fiqstw]ps|throughput|speed|rate|hz)\b)"
    r"|(?P<time>\b(\w*time|took|takes|elapsed|duration|latency|cost|wall|dt|[mnuµ]?s|m?secs?)\b"
    r"|\b(milli)?seconds?\b|\(t\))"
)
_BAR_RATE, _BAR_TIME = r"(?P<thing>it(?=/s)|[a-zA-Z]+(?=/s[\],]))/s\b", r"s/(?P<each>it\b|[a-zA-Z]+(?=[\],]))"
_BAR = re.compile(rf"(?<=\d)(?P<gap> ?)(?:{_BAR_RATE}|{_BAR_TIME})")
_IS_BAR = re.compile(r"\d ?(it/s|s/it)\b|\[[\d:]+(<[\d:?]+)?, ")
_BAR_COUNT = re.compile(r"\b(\d{1,12})/([1-9]\d{0,11}) \[")
_OF_BAR = re.compile(r" ?(?:(?P<rate>it/s\b)|s/it\b)| ?(?:(?P<other_rate>[a-zA-Z]+/s)|s/[a-zA-Z]+)(?=[\],])")


def of_time(after: str) -> str | None:
    """Gives the key of SECONDS for the unit that this text starts with."""
    return found.lastgroup if (found := _TIME_AFTER.match(after)) else None


def is_bar(line: str) -> bool:
    return ("/s" in line or "s/" in line) and bool(_IS_BAR.search(line))


def done_share(line: str) -> float | None:
    """Gives the share of a progress bar that is done, from its `3/40`."""
    return int(found[1]) / int(found[2]) if (found := _BAR_COUNT.search(line)) else None


def of_bar(after: str) -> str | None:
    """Gives a progress bar's unit. tqdm prints `2.00it/s` above one step a second, and `2.00s/it` below."""
    return ("steps/s" if found.lastgroup else "s") if (found := _OF_BAR.match(after)) else None


def flipped(line: str) -> str:
    """Gives a progress bar's line with its other unit, and the same number."""

    def other(found: re.Match[str]) -> str:
        return found["gap"] + (f"s/{found['thing']}" if found["thing"] else f"{found['each']}/s")

    return _BAR.sub(other, line)


def looks_like_time(before: str, after: str) -> bool:
    """Says whether a number is a time, by the unit after it, or else by its label's last telling word."""
    if _RATE_AFTER.match(after):
        return False
    label = re.split(r"\d[^\s,;|]*(?: [^\s,;|:=]+(?=[,;|]))?|[,;|]", before)[-1]
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|_", " ", label).lower()
    return bool(of_time(after)) or [found.lastgroup for found in _WORDS.finditer(words)][-1:] == ["time"]


def pattern_looks_like_time(metric: str) -> bool:
    """Says whether a pattern's one group captures a time. One that takes both of tqdm's units is a rate."""
    plain = re.sub(r"\\[sb][*+?]?", " ", metric)
    if "it/s" in plain or not (group := re.search(r"(?<!\\)\((\?P<\w+>|(?!\?))([^()]|\([^()]*\))*\)", plain)):
        return False
    before, after = (
        re.sub(r"\(\?:|[\\?*+^$]", "", re.sub(r"\\[dSw]|\.[*+]|\[[^]]*\]", "0", text))
        for text in (plain[: group.start()], plain[group.end() :])
    )
    return looks_like_time(before, after)
