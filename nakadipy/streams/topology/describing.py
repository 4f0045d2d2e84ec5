"""Prints a plan for people. Names need no escaping: they all follow Kafka's rule for topics."""

from collections.abc import Iterator

from nakadipy.streams.runtime.plan import Node, Plan, Sink, Source, Subtopology
from nakadipy.streams.state.specs import StoreSpec


def as_text(plan: Plan) -> str:
    """Returns a line for each sub-topology, node and store."""
    lines = []
    for title, part in _titled(plan):
        lines.append(title)
        for node in part.nodes:
            children = part.children(node.name)
            arrow = f" -> {', '.join(children)}" if children else ""
            lines.append(f"  {node.name}{_detail(node, plan)}{arrow}")
        lines += (f"  store {spec.name}: {_about(spec)}" for spec in part.stores)
    return "\n".join(lines) + "\n"


def as_mermaid(plan: Plan) -> str:
    """Returns a Mermaid flowchart, with a box around each sub-topology."""
    ids: dict[tuple[str, str], str] = {}

    def known_as(kind: str, name: str) -> str:
        return ids.setdefault((kind, name), f"{kind}{len(ids)}")

    lines = ["flowchart TD"]
    edges: list[str] = []
    for number, (title, part) in enumerate(_titled(plan)):
        lines.append(f'  subgraph part{number}["{title}"]')
        for node in part.nodes:
            here = known_as(scope := f"p{number}node", node.name)
            lines.append(f'    {here}["{node.name}"]')
            edges += (f"{here} --> {known_as(scope, child)}" for child in part.children(node.name))
            if isinstance(node, Source):
                edges += (f"{known_as('topic', topic)} --> {here}" for topic in node.topics)
            elif isinstance(node, Sink):
                edges.append(f"{here} --> {known_as('topic', _topic_of(node))}")
            else:
                edges += (f"{here} -.- {known_as('store', store)}" for store in node.stores)
        lines += (f'    {known_as("store", spec.name)}[("{spec.name}")]' for spec in part.stores)
        lines.append("  end")
    lines += (f'  {id_}(["{name}"])' for (kind, name), id_ in ids.items() if kind == "topic")
    return "\n".join([*lines, *(f"  {edge}" for edge in edges)]) + "\n"


def _titled(plan: Plan) -> Iterator[tuple[str, Subtopology]]:
    yield from ((f"Sub-topology {part.number}", part) for part in plan.subtopologies)
    yield from ((f"Global store {part.stores[0].name}", part) for part in plan.global_stores)


def _detail(node: Node, plan: Plan) -> str:
    def topic(name: str) -> str:
        if endpoint := plan.endpoints.get(name):
            return f"{type(endpoint).__name__} {name}"
        return f"internal topic {name}" if name in plan.internal_topics else name

    if isinstance(node, Source):
        return f" (reads {', '.join(map(topic, node.topics))})"
    if isinstance(node, Sink):
        return f" (writes {topic(_topic_of(node))})"
    return f" (uses {', '.join(dict.fromkeys(node.stores))})" if node.stores else ""


def _topic_of(sink: Sink) -> str:
    return sink.topic if isinstance(sink.topic, str) else "a computed topic"


def _about(spec: StoreSpec) -> str:
    facts: list[str] = [spec.kind]
    if spec.retention_ms:
        facts.append(f"{'TTL' if spec.kind == 'key-value' else 'retention'} {spec.retention_ms} ms")
    if spec.backend is not None:
        facts.append(spec.backend if isinstance(spec.backend, str) else "own backend")
    facts.append("no changelog" if spec.changelog is None else f"changelog {spec.changelog_topic}")
    return ", ".join(facts)
