"""A worker that asks for a name, and then streams a greeting. Run: errand serve --worker -- python3 greeter.py"""

import json
import sys
from collections.abc import Iterator
from typing import Any

Line = dict[str, Any]


def answer(turn: Line) -> Iterator[Line]:
    if turn["text"] == "ping":
        yield {"type": "reply", "text": "pong"}
    elif turn["state"] is None:
        yield {"type": "save", "state": {"greeting": turn["text"]}}
        yield {"type": "ask", "text": "What is your name?"}
    else:
        yield {"type": "progress", "text": "Composing"}
        for text in (turn["state"]["greeting"], ", ", turn["text"], "!"):
            yield {"type": "chunk", "text": text}
        yield {"type": "done"}


# Each turn is over before the next line is read, so there is never one to cancel.
for text in sys.stdin:
    request = json.loads(text)
    if request["type"] == "turn":
        for line in answer(request):
            print(json.dumps({"id": request["id"], **line}), flush=True)
