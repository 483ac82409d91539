"""Calls a server with no schema but the one that it gives by reflection. Usage: HOST:PORT."""

import sys

import grpc
from google.protobuf import json_format, message_factory
from google.protobuf.descriptor_pool import DescriptorPool
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase

channel = grpc.insecure_channel(sys.argv[1])
pool = DescriptorPool(ProtoReflectionDescriptorDatabase(channel))


def call(service, name, fields):
    method = pool.FindServiceByName(service).methods_by_name[name]
    request, reply = (message_factory.GetMessageClass(kind) for kind in (method.input_type, method.output_type))
    stub = channel.unary_unary(f"/{service}/{name}", request.SerializeToString, reply.FromString)
    return json_format.MessageToDict(stub(json_format.ParseDict(fields, request()), metadata=[("a2a-version", "1.0")]))


print(call("grpc.health.v1.Health", "Check", {"service": "lf.a2a.v1.A2AService"})["status"])
message = {"messageId": "msg-1", "role": "ROLE_USER", "parts": [{"text": "hello"}]}
print(call("lf.a2a.v1.A2AService", "SendMessage", {"message": message})["task"]["artifacts"][0]["parts"][0]["text"])
