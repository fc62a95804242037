"""A three-part RAG app for data/suites/rag.yaml: python examples/rag_app.py [PORT]

It uses no model. The rewriter swaps words for the shop's own, the retriever ranks by shared words, and the
generator quotes the best sentence. Each is wrong often enough to be worth evaluating.
"""

import json
import re
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

PAGES = {
    "returns": "You can return an unused item within 30 days. A return by post costs 4 euros.",
    "refunds": "A refund reaches your card in 5 working days. Gift cards get no refund.",
    "delivery": "Standard delivery takes 3 days. Express delivery costs 9 euros. Delivery is free above 60 euros.",
    "warranty": "Every tent has a warranty of 2 years. The warranty does not cover storm damage.",
    "repairs": "We repair boots in 10 days. A zip repair costs 15 euros.",
    "shop": "The shop is open from 9 to 18. On Sunday the shop is closed.",
}
SHOP_WORDS = {"shipping": "delivery", "fix": "repair", "guarantee": "warranty", "store": "shop", "cost": "costs"}
FILLER = {"a", "an", "the", "is", "do", "does", "i", "my", "how", "what", "when", "to", "for", "you", "can", "of"}


def words(text: str) -> list[str]:
    return [word for word in re.findall(r"\w+", text.lower()) if word not in FILLER]


def overlap(query: str, text: str) -> int:
    return len(set(words(query)) & set(words(text)))


def rewrite(body: dict) -> dict:
    return {"query": " ".join(SHOP_WORDS.get(word, word) for word in words(body["question"]))}


def retrieve(body: dict) -> dict:
    best = sorted(PAGES, key=lambda page: -overlap(body["query"], PAGES[page]))[:2]
    return {"documents": [{"id": page, "text": PAGES[page]} for page in best]}


def generate(body: dict) -> dict:
    sentences = [each for document in body["documents"] for each in re.findall(r"\S[^.]*\.", document["text"])]
    return {"answer": max(sentences, key=lambda sentence: overlap(body["query"], sentence))}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        part = {"/rewrite": rewrite, "/retrieve": retrieve, "/generate": generate}.get(self.path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        try:
            status, reply = (200, part(json.loads(body))) if part else (404, {"error": "no such part"})
        except (KeyError, TypeError, ValueError) as error:
            status, reply = 400, {"error": repr(error)}
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())


if __name__ == "__main__":
    ThreadingHTTPServer.request_queue_size = 128
    server = ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1]) if sys.argv[1:] else 8000), Handler)
    print(f"Serving on http://127.0.0.1:{server.server_port}", flush=True)
    server.serve_forever()
