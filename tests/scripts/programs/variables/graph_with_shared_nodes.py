"""Globals point into one structure, whose nodes are compared by identity."""

from concurrent.futures import ProcessPoolExecutor


class Node:
    def __init__(self, name, parent=None):
        self.name, self.parent = name, parent


ROOT = Node("root")
NODES = {"root": ROOT}


def add(name, parent):
    NODES[name] = Node(name, NODES[parent])


def depth(name):
    node, steps = NODES[name], 0
    while node is not ROOT:
        node, steps = node.parent, steps + 1
    return steps


if __name__ == "__main__":
    add("usr", "root")
    add("bin", "usr")
    with ProcessPoolExecutor(1) as executor:
        print(list(executor.map(depth, NODES)))
