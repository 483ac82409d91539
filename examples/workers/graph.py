"""A LangGraph graph as a worker. It needs `pip install langgraph`. Run: errand serve --worker -- python3 graph.py

The graph's state is saved in the task, so an order can be finished after the server or the worker has restarted.
"""

import json
import sys
from typing import TypedDict

from langgraph.graph import END, START, StateGraph

PRICES = {"small": 3, "large": 5}


class Order(TypedDict, total=False):
    said: str
    item: str
    size: str | None
    receipt: str


def read(state: Order) -> Order:
    words = state["said"].lower().split()
    item = state.get("item") or " ".join(word for word in words if word not in PRICES)
    return {"item": item, "size": next((word for word in words if word in PRICES), None)}


def price(state: Order) -> Order:
    return {"receipt": f"One {state['size']} {state['item']}: {PRICES[state['size'] or 'small']} euros"}


builder = StateGraph(Order).add_node(read).add_node(price).add_edge(START, "read")
graph = builder.add_conditional_edges("read", lambda state: "price" if state["size"] else END).compile()


def say(run: str, kind: str, **fields: object) -> None:
    print(json.dumps({"id": run, "type": kind, **fields}), flush=True)


for line in sys.stdin:
    turn = json.loads(line)
    if turn["type"] != "turn":
        continue
    order: Order = turn["state"] or Order()
    order["said"] = turn["text"]
    for step in graph.stream(order, stream_mode="updates"):
        for node, update in step.items():
            order.update(update)
            say(turn["id"], "progress", text=f"Finished {node}")
    if "receipt" in order:
        say(turn["id"], "artifact", name="receipt", parts=[{"text": order["receipt"]}])
        say(turn["id"], "done")
    else:
        say(turn["id"], "save", state=order)
        say(turn["id"], "ask", text="Small or large?")
