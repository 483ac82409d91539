//! What the gRPC server and client share: the schema, and the protocol's values and errors in its terms.
//! Protobuf goes no further than this module.

mod convert;
mod json;
pub(crate) mod status;
#[cfg(test)]
mod tests;

use bytes::{Buf, BufMut, Bytes};
use convert::Wire;
use errand_model::{Error, ErrorKind, Json};
use prost::Message;
use tonic::{
    Status,
    codec::{BufferSettings, Codec, DecodeBuf, Decoder, EncodeBuf, Encoder},
};

#[allow(clippy::all, dead_code, reason = "generated")]
mod pb {
    include!(concat!(env!("OUT_DIR"), "/lf.a2a.v1.rs"));
}

pub(crate) const SERVICE: &str = "lf.a2a.v1.A2AService";
/// Where extensions' methods are. Each takes a `google.protobuf.Value` and gives one.
pub(crate) const EXTENSIONS_SERVICE: &str = "errand.v1.Extensions";
#[cfg(any(feature = "server", test))]
pub(crate) const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

/// A `google.protobuf.Value`.
pub(crate) fn write_value(json: Json) -> Bytes {
    json.to_wire()
}

pub(crate) fn read_value(bytes: Bytes) -> Result<Json, Error> {
    Ok(Json::from_wire(bytes)?)
}

/// One of the protocol's messages.
pub(crate) trait Protobuf: Wire<Self::Generated> {
    type Generated: Message + Default;

    fn to_protobuf(self) -> Bytes {
        self.to_wire().encode_to_vec().into()
    }

    /// Appends it behind gRPC's flag for compression and its length.
    #[cfg(feature = "server")]
    fn frame(self, frames: &mut Vec<u8>) {
        let wire = self.to_wire();
        begin_frame(frames, wire.encoded_len());
        wire.encode_raw(frames);
    }

    fn from_protobuf(bytes: Bytes) -> Result<Self, Error> {
        let unreadable = |error| Error::new(ErrorKind::Parse, format!("Invalid protobuf: {error}"));
        Ok(Self::from_wire(Message::decode(bytes).map_err(unreadable)?)?)
    }
}

#[cfg(feature = "server")]
pub(crate) fn begin_frame(frames: &mut Vec<u8>, length: usize) {
    frames.reserve(length + 5);
    frames.put_u8(0);
    frames.put_u32(length as u32);
}

/// How many parts a SendMessageRequest has, found without memory. Decoded, a part of two bytes takes over a hundred.
#[cfg(feature = "server")]
pub(crate) fn count_parts(request: Bytes) -> usize {
    #[derive(Message)]
    struct Request {
        #[prost(message, required, tag = 2)]
        message: Parts,
    }
    #[derive(Message)]
    struct Parts {
        #[prost(message, repeated, tag = 5)]
        parts: Vec<()>,
    }
    let mut outline = Request::default();
    // Decoding proper stops at the same fault, having seen no more parts than this.
    _ = outline.merge(request);
    outline.message.parts.len()
}

/// Leaves tonic a client's framing alone. A unary call is a stream of one on the wire, so one path then serves every method.
#[derive(Clone, Copy)]
pub(crate) struct Frames;

/// Most messages are small, and tonic would set 8 KiB aside for each.
const BUFFER: (usize, usize) = (1024, 64 << 10);

impl Codec for Frames {
    type Encode = Bytes;
    type Decode = Bytes;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}

impl Encoder for Frames {
    type Item = Bytes;
    type Error = Status;

    fn encode(&mut self, message: Bytes, frame: &mut EncodeBuf) -> Result<(), Status> {
        frame.put_slice(&message);
        Ok(())
    }

    fn buffer_settings(&self) -> BufferSettings {
        BufferSettings::new(BUFFER.0, BUFFER.1)
    }
}

impl Decoder for Frames {
    type Item = Bytes;
    type Error = Status;

    fn decode(&mut self, frame: &mut DecodeBuf) -> Result<Option<Bytes>, Status> {
        Ok(Some(frame.copy_to_bytes(frame.remaining())))
    }

    fn buffer_settings(&self) -> BufferSettings {
        BufferSettings::new(BUFFER.0, BUFFER.1)
    }
}
