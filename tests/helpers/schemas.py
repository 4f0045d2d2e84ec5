"""Schemas for the tests of the Schema Registry's serdes."""

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory


def record(name, *extra, **types):
    fields = [{"name": field, "type": kind} for field, kind in types.items()]
    return {"type": "record", "name": name, "fields": [*fields, *extra]}


def _message_classes():
    file = descriptor_pb2.FileDescriptorProto(name="order.proto", package="shop", syntax="proto3")
    message, field = file.message_type.add(name="Order"), descriptor_pb2.FieldDescriptorProto
    message.field.add(name="customer", number=1, type=field.TYPE_STRING)
    message.field.add(name="cents", number=2, type=field.TYPE_INT32)
    file.message_type.add(name="Refund").field.add(name="reason", number=1, type=field.TYPE_STRING)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    found = map(pool.FindMessageTypeByName, ("shop.Order", "shop.Refund"))
    return map(message_factory.GetMessageClass, found)


OrderMessage, RefundMessage = _message_classes()
ORDER = record("Order", customer="string", cents="int")
CUSTOMER = record("Customer", id="string")
JSON_ORDER = {
    "title": "Order",
    "type": "object",
    "properties": {"customer": {"type": "string"}, "cents": {"type": "integer"}},
    "required": ["customer", "cents"],
}
