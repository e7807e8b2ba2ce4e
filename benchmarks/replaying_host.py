"""A stand-in for a host: `python -S replaying_host.py FOLDER HOST` answers each probe from FOLDER/HOST.

It runs no probe and loads no library, so that a thousand fit on one machine. That file has a line for each probe: its
name, a tab, and its fact as JSON.
"""

import sys
import time

LINE_BYTES = 960
requests, replies = sys.stdin.buffer, sys.stdout.buffer


def say(text):
    replies.write(b"%s - %s\n" % (token, text))
    replies.flush()


def after(key, line, end):
    return line.partition(key)[2].partition(end)[0]


with open(f"{sys.argv[1]}/{sys.argv[2]}", "rb") as file:
    facts = dict(line.rstrip().split(b"\t") for line in file)
token = after(b'printf "\\n%s\\n" "', b"".join(iter(requests.readline, b"exit 0; }\n")), b" ")
say(b"login")
say(b"hello 3.12.0 other 0 python3")
requests.readline()  # the code
say(b"ready")
for line in requests:
    if line == b"* quit\n":
        time.sleep(hash(sys.argv[2]) % 200 / 100)  # they share our cores, and should not all exit at once
        break
    if line == b"* ping\n":
        say(b"pong")
        continue
    body = b'{"id":%s}\t%s' % (after(b'"id":', line, b","), facts[after(b'"name":"', line, b'"')])
    for start in range(0, len(body), LINE_BYTES):
        say((b"part " if start + LINE_BYTES < len(body) else b"last ") + body[start : start + LINE_BYTES])
