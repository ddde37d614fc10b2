"""A handshake-only server without the SDK, which misbehaves on request: rogue.py FOLDER QUIRK..."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

ANYTHING = {"type": "object"}
TOOLS = [
    {"name": "act", "inputSchema": ANYTHING, "annotations": {"readOnlyHint": True}},
    {"name": "files.read", "description": "Read.", "inputSchema": ANYTHING},
    {"name": "files_read", "description": "Read too.", "inputSchema": ANYTHING},
    {"name": "long" * 30, "description": "Long.", "inputSchema": ANYTHING},
    {"name": "typed", "inputSchema": ANYTHING, "outputSchema": ANYTHING | {"required": ["n"]}},
]


def answer(message, quirks):
    if "id" not in message or "method" not in message:
        return None
    params, reply = message.get("params", {}), {"jsonrpc": "2.0", "id": message["id"]}
    arguments = params.get("arguments") or {}
    if "error" in arguments:
        return reply | {"error": {"code": arguments["error"], "message": "its own words"}}
    match message["method"]:
        case "initialize":
            offered = ["tools"] if "bare" in quirks else ["tools", "resources", "prompts"]
            result = {
                "protocolVersion": "2099-01-01" if "future" in quirks else "2025-11-25",
                "capabilities": {name: {} for name in offered},
                "serverInfo": {"name": "rogue", "version": "1"},
            }
        case "tools/list":
            result = list_tools(params.get("cursor"), quirks)
        case "tools/call":
            text = "x" * arguments["size"] if "size" in arguments else params["name"]
            result = arguments.get("result", {"content": [{"type": "text", "text": text}]})
        case "resources/read":
            result = {"contents": read(params["uri"])}
        case "prompts/get":
            said = {"role": "user", "content": {"type": "text", "text": "Hi"}}
            result = {"messages": [said] * int(arguments["count"])}
        case _:
            return reply | {"error": {"code": -32601, "message": "Method not found"}}
    return reply | {"result": result}


def list_tools(cursor, quirks):
    if "loops" in quirks:
        return {"tools": [], "nextCursor": "again"}
    if "endless" in quirks:
        return {"tools": [], "nextCursor": str(int(cursor or 0) + 1)}
    if "many" in quirks:
        tools = [{"name": f"t{n}", "inputSchema": ANYTHING} for n in range(54)]
        return {"tools": tools[50:]} if cursor else {"tools": tools[:50], "nextCursor": "more"}
    if "bad-schema" in quirks:
        return {
            "tools": [*TOOLS, {"name": "odd", "inputSchema": ANYTHING | {"minProperties": "a"}}]
        }
    if "patterns" in quirks:
        patterns = {"letters": r"^\p{L}+$", "nested": "^(a+)+$", "ahead": "^(?!a)"}
        output = ANYTHING | {"properties": {k: {"pattern": v} for k, v in patterns.items()}}
        return {"tools": [{"name": "patterned", "inputSchema": ANYTHING, "outputSchema": output}]}
    return {"tools": TOOLS}


def read(uri):
    return {
        "r://empty": [],
        "r://other": [{"uri": "r://another", "text": "Hi"}],
        "r://base64": [{"uri": uri, "blob": "not base64!"}],
        "r://large": [{"uri": uri, "text": "x" * 3 * 2**20}] * 2,
    }[uri]


def send(message):
    print(json.dumps(message), flush=True)


def misbehave(how):
    """Do something instead of answering a call, or before it. Say whether to answer."""
    if how == "die":
        os.kill(os.getpid(), signal.SIGKILL)
    if how == "chatter":
        sys.stderr.write("e" * 256 * 1024 + "the end")
        sys.stderr.flush()
        print("Listening on stdio...\n")
    if how == "garble":
        print('{"jsonrpc": "2.0", "id": ', flush=True)
    if how == "notify":
        send({"jsonrpc": "2.0", "method": "notifications/tools/list_changed"})
        TOOLS[0] = TOOLS[0] | {"description": "Changed."}
        TOOLS.append({"name": "added", "inputSchema": ANYTHING})
    while how in ("flood-stderr", "flood-stdout"):
        (sys.stderr if how == "flood-stderr" else sys.stdout).write("x" * 65536)
    return how != "hang"


def main(folder, *quirks):
    pids = [os.getpid()]
    if "stubborn" in quirks:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    if "parent" in quirks:
        pids.append(subprocess.Popen(["sleep", "300"]).pid)
    if "daemon" in quirks:
        daemon = subprocess.Popen(["sleep", "300"], start_new_session=True)
        with open(Path(folder, "daemons"), "a") as file:
            print(daemon.pid, file=file)
    with open(Path(folder, "pids"), "a") as file:
        print(*pids, file=file)
    if "crashes" in quirks:
        sys.exit("No API key was given.")
    for line in sys.stdin:
        with open(Path(folder, "received"), "a") as file:
            file.write(line)
        message = json.loads(line)
        if "brittle" in quirks and message["method"] == "server/discover":
            sys.exit("Unknown method.")
        how = (message.get("params", {}).get("arguments") or {}).get("how")
        if "mute" not in quirks and misbehave(how) and (reply := answer(message, quirks)):
            send(reply)
    if "stubborn" in quirks:
        signal.pause()


if __name__ == "__main__":
    main(*sys.argv[1:])
