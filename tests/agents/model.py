"""A scripted model, in the four wire formats that the agents speak."""

import json
from http.server import BaseHTTPRequestHandler

_LAST_WORDS = "The script has ended."


class Model:
    """Takes a step a turn: `(tool, arguments)`, or a function of the results so far that gives these."""

    def __init__(self, steps):
        self.steps = list(steps)
        self.results = []
        """What the agent reported of each call, as text."""
        self.requests = []

    def next_call(self, request):
        self.requests.append(request)
        if "tools" not in request and "input" not in request:
            return None  # A side request, such as for a title.
        results = list(_results(request))
        self.results = max(results, self.results, key=len)
        turn = len(results)
        if turn >= len(self.steps):
            return None
        if callable(make := self.steps[turn]):
            self.steps[turn] = None  # If it raises, the agent's retry ends the script.
            self.steps[turn] = make(results)
        return self.steps[turn] and (f"call_{turn}", *self.steps[turn])


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        self._send("application/json", '{"data": [], "models": []}')

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])) or "{}")
        verb = self.path.partition("?")[0].replace(":", "/").rpartition("/")[2]
        if verb not in _FORMATS:
            return self._send("application/json", '{"input_tokens": 1, "totalTokens": 1}')
        whole, events = _FORMATS[verb](self.server.model.next_call(request))
        if not (request.get("stream") or verb.startswith("stream")):
            return self._send("application/json", json.dumps(whole))
        frames = [f"event: {e['type']}\n" if "type" in e else "" for e in events]
        text = "".join(f"{frame}data: {json.dumps(e)}\n\n" for frame, e in zip(frames, events, strict=True))
        self._send("text/event-stream", text + ("data: [DONE]\n\n" if verb == "completions" else ""))

    def _send(self, kind, text):
        self.send_response(200)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text.encode())


def _results(value):
    """Every tool result in a request, whatever its format."""
    if isinstance(value, list):
        for item in value:
            yield from _results(item)
    elif isinstance(value, dict):
        if value.get("role") == "tool" or value.get("type") == "tool_result":
            yield _text(value.get("content"))
        elif value.get("type") == "function_call_output":
            yield _text(value["output"])
        elif "functionResponse" in value:
            yield _text(value["functionResponse"]["response"])
        else:
            yield from _results([item for key, item in value.items() if key != "tools"])


def _text(value):
    if isinstance(value, dict):
        value = [item for key, item in value.items() if key not in ("type", "cache_control")]
    return "\n".join(map(_text, value)) if isinstance(value, list) else str(value)


def _anthropic(call):
    if call:
        block = {"type": "tool_use", "id": call[0], "name": call[1], "input": call[2]}
        empty, delta = {"input": {}}, {"type": "input_json_delta", "partial_json": json.dumps(call[2])}
    else:
        block = {"type": "text", "text": _LAST_WORDS}
        empty, delta = {"text": ""}, {"type": "text_delta", "text": _LAST_WORDS}
    usage = {"input_tokens": 1, "output_tokens": 1}
    ending = {"stop_reason": "tool_use" if call else "end_turn"}
    name = f"message_{call[0] if call else 'last'}"
    message = {"id": name, "type": "message", "role": "assistant", "model": "scripted", "usage": usage}
    return message | ending | {"content": [block]}, [
        {"type": "message_start", "message": message | {"content": []}},
        {"type": "content_block_start", "index": 0, "content_block": block | empty},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": ending, "usage": usage},
        {"type": "message_stop"},
    ]


def _chat(call):
    message = {"role": "assistant", "content": None if call else _LAST_WORDS}
    if call:
        function = {"name": call[1], "arguments": json.dumps(call[2])}
        message["tool_calls"] = [{"index": 0, "id": call[0], "type": "function", "function": function}]
    ending = {"finish_reason": "tool_calls" if call else "stop"}

    def reply(kind, **choice):
        usage = {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2}
        head = {
            "id": f"reply_{call[0] if call else 'last'}",
            "object": kind,
            "created": 0,
            "model": "scripted",
        }
        return head | {"usage": usage, "choices": [{"index": 0, **choice}]}

    chunk = "chat.completion.chunk"
    whole = reply("chat.completion", message=message, **ending)
    return whole, [reply(chunk, delta=message, finish_reason=None), reply(chunk, delta={}, **ending)]


def _responses(call):
    if call:
        item = {
            "type": "function_call",
            "call_id": call[0],
            "name": call[1],
            "arguments": json.dumps(call[2]),
        }
    else:
        item = {
            "type": "message",
            "role": "assistant",
            "content": [{"type": "output_text", "text": _LAST_WORDS}],
        }
    response = {"id": "response", "output": [item]}
    return response, [
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": response},
    ]


def _gemini(call):
    part = {"functionCall": {"name": call[1], "args": call[2]}} if call else {"text": _LAST_WORDS}
    whole = {"candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}]}
    return whole, [whole]


_FORMATS = {
    "messages": _anthropic,
    "completions": _chat,
    "responses": _responses,
    "generateContent": _gemini,
    "streamGenerateContent": _gemini,
}
