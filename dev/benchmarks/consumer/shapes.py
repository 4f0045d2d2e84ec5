"""The tape's event as each kind of type. They declare every field, so all do the same work."""

from typing import Any

_ORDER = {
    "metadata": {"eid": str, "occurred_at": str, "event_type": str, "flow_id": str},
    "order_number": str,
    "customer_id": int,
    "total": float,
    "currency": str,
    "express": bool,
    "address": {"city": str, "zip": str},
    "items": [{"sku": str, "quantity": int, "price": float}],
    "remark": str,
}


def event_class(shape: str) -> Any:
    return {"dict": dict, "bytes": bytes}.get(shape) or _declare(shape, _ORDER)


def _declare(shape: str, kind: Any) -> Any:
    if isinstance(kind, list):
        return list[_declare(shape, kind[0])]
    if not isinstance(kind, dict):
        return kind
    fields = {name: _declare(shape, inner) for name, inner in kind.items()}
    if shape == "struct":
        import msgspec

        return msgspec.defstruct("Part", list(fields.items()), gc=False)
    import pydantic

    return pydantic.create_model("Part", **{name: (inner, ...) for name, inner in fields.items()})
