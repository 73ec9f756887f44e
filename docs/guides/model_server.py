"""A stand-in for a model server that you already run: POST {"rows": [...]} gives {"scores": [...]}."""

import json
import math
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

WEIGHTS = {"income": -2e-5, "debt_to_income": 2.5, "card_utilization": 1.5, "late_payments": 0.4}


def risk(row):
    margin = -1.6 + sum(weight * (row[name] or 0) for name, weight in WEIGHTS.items())
    return (1 + math.tanh(margin / 2)) / 2


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        rows = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["rows"]
        self.send_response_only(200)
        self.end_headers()
        self.wfile.write(json.dumps({"scores": [risk(row) for row in rows]}).encode())


ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
