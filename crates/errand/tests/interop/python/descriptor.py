"""Writes the serialized FileDescriptorProto of the official SDK's a2a.proto to stdout."""

import sys

from a2a.types import a2a_pb2

sys.stdout.buffer.write(a2a_pb2.DESCRIPTOR.serialized_pb)
